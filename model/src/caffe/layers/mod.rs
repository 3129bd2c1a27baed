//! The built-in layer types: one small function each.

mod affine;
mod arrange;
mod convolution;
mod detection;
mod linear;
mod normalize;
mod ops;
mod pointwise;
mod pooling;
mod priors;
mod resize;
mod select;

use super::{Blob, Fault, Layer};

type Tops = Result<Vec<Blob>, Fault>;

pub(super) fn built_in(kind: &str) -> Option<fn(&mut Layer<'_>) -> Tops> {
    Some(match kind {
        "AbsVal" => |layer| pointwise::plain(layer, "Abs"),
        "ArgMax" => select::arg_max,
        "BatchNorm" => affine::batch_norm,
        "BatchReindex" => select::batch_reindex,
        "Bias" => affine::bias,
        "BNLL" => pointwise::bnll,
        "Clip" => pointwise::clip,
        "Concat" => arrange::concat,
        "Convolution" | "ConvolutionDepthwise" | "DepthwiseConvolution" => convolution::convolution,
        "Crop" => arrange::crop,
        "Deconvolution" => convolution::deconvolution,
        "DetectionOutput" => detection::detection_output,
        "Dropout" => arrange::dropout,
        "DummyData" => linear::dummy_data,
        "Eltwise" => pointwise::eltwise,
        "ELU" => pointwise::elu,
        "Embed" => linear::embed,
        "Exp" => pointwise::exp,
        "Flatten" => arrange::flatten,
        "Im2col" => convolution::im2col,
        "InnerProduct" => linear::inner_product,
        "Interp" => resize::interp,
        "Log" => pointwise::log,
        "LRN" => normalize::lrn,
        "MVN" => normalize::mvn,
        "Normalize" => normalize::normalize,
        "Parameter" => linear::parameter,
        "Permute" => arrange::permute,
        "Pooling" => pooling::pooling,
        "Power" => pointwise::power,
        "PReLU" => pointwise::prelu,
        "PriorBox" => priors::prior_box,
        "Reduction" => select::reduction,
        "ReLU" => pointwise::relu,
        "ReLU6" => pointwise::relu6,
        "Reshape" => arrange::reshape,
        "Scale" => affine::scale,
        "ShuffleChannel" => arrange::shuffle_channel,
        "Sigmoid" => |layer| pointwise::plain(layer, "Sigmoid"),
        "Silence" => |_| Ok(Vec::new()),
        "Slice" => arrange::slice,
        "Softmax" => normalize::softmax,
        "Split" => arrange::split,
        "SPP" => pooling::spp,
        "Swish" => pointwise::swish,
        "TanH" => |layer| pointwise::plain(layer, "Tanh"),
        "Threshold" => pointwise::threshold,
        "Tile" => arrange::tile,
        _ => return None,
    })
}
