//! Any bytes as a mean file.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match nvinfer_model::caffe::binaryproto_from_bytes(bytes) {
        // The narrowest stored value has two bytes, so a file cannot claim more than it holds.
        Ok(tensor) => assert!(tensor.len() <= bytes.len() / 2),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
