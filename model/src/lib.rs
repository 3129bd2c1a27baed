//! Models for `nvinfer`.

#![forbid(unsafe_code)]
