//! Any bytes as a network definition. Random weights let every layer be lowered.

#![no_main]

use nvinfer_model::{ImportOptions, Model};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    nvinfer_fuzz::check(Model::from_bytes(bytes, &ImportOptions::new().random_weights(1)));
});
