//! Any bytes as a UFF model, in both input orders.

#![no_main]

use nvinfer_model::{ImportOptions, Model, UffOrder};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for order in [UffOrder::Native, UffOrder::Nchw] {
        nvinfer_fuzz::check(Model::from_bytes(bytes, &ImportOptions::new().uff_order(order)));
    }
});
