//! Any bytes as the weights of a network that reads them in each way.

#![no_main]

use nvinfer_model::{ImportOptions, Model};

const NETWORK: &str = "input: 'x' input_shape { dim: [1, 2, 3, 3] }
    layer { name: 'c' type: 'Convolution' bottom: 'x' top: 'h'
            convolution_param { num_output: 2 kernel_size: 1 } }
    layer { name: 'n' type: 'BatchNorm' bottom: 'h' top: 'h' }
    layer { name: 's' type: 'Scale' bottom: 'h' top: 'h' param { name: 'shared' } }
    layer { name: 'p' type: 'PReLU' bottom: 'h' top: 'h' param { name: 'shared' } }";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = ImportOptions::new().weights_bytes(bytes).random_weights(1);
    nvinfer_fuzz::check(Model::from_bytes(NETWORK, &options));
});
