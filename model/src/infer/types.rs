//! The element type of each operation's outputs.

use super::Site;
use crate::DataType;
use crate::onnx::ops;

pub(super) fn infer(site: Site, output: usize) -> DataType {
    let node = site.node;
    let like = |index| site.input(index).data_type;
    let named = |name| node.int(name).filter(|&code| code != 0).map(DataType::from_code);
    let or_like = |index, default| if node.input(index).is_some() { like(index) } else { default };
    match (node.standard_op(), output) {
        ("Cast", _) => named("to").unwrap_or(DataType::Other),
        ("CastLike" | "Where", _) => like(1),
        ("OneHot", _) => like(2),
        ("ConstantOfShape", _) => {
            let value = node.attribute("value").and_then(|value| value.tensor.as_ref());
            value.map_or(DataType::F32, |value| value.data_type())
        }
        ("Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "NonMaxSuppression", _)
        | ("MaxPool" | "TopK" | "Unique", 1..) => DataType::I64,
        ("IsInf" | "IsNaN", _) | ("Dropout", 1) => DataType::Bool,
        (op, _) if ops::is_comparison(op) => DataType::Bool,
        ("QuantizeLinear", _) => named("output_dtype").unwrap_or(or_like(2, DataType::U8)),
        ("DequantizeLinear", _) => named("output_dtype").unwrap_or(like(1)),
        ("DynamicQuantizeLinear", 0 | 2) => DataType::U8,
        ("DynamicQuantizeLinear", _) => DataType::F32,
        ("QLinearConv" | "QLinearMatMul", _) => like(7),
        ("ConvInteger" | "MatMulInteger", _) => DataType::I32,
        ("RandomNormal" | "RandomUniform", _) => named("dtype").unwrap_or(DataType::F32),
        ("RandomNormalLike" | "RandomUniformLike" | "EyeLike" | "Bernoulli", _) => {
            named("dtype").unwrap_or(like(0))
        }
        ("LayerNormalization", 1..) => named("stash_type").unwrap_or(DataType::F32),
        (op, _) if keeps_type(op) => like(0),
        _ => DataType::Other,
    }
}

#[rustfmt::skip]
fn keeps_type(op: &str) -> bool {
    let families = [ops::is_unary, ops::is_broadcast, ops::is_reduction, ops::is_movement,
        ops::is_pooling, ops::is_normalization];
    families.iter().any(|family| family(op)) || matches!(op,
        "AffineGrid" | "Attention" | "CenterCropPad" | "Col2Im" | "Compress" | "Conv"
        | "ConvTranspose" | "CumSum" | "DFT" | "DeformConv" | "Det" | "Einsum" | "GRU" | "Gemm"
        | "GridSample" | "LSTM" | "MatMul" | "MaxRoiPool" | "MaxUnpool" | "RNN" | "Range" | "Resize"
        | "ReverseSequence" | "RoiAlign" | "RotaryEmbedding" | "STFT" | "Scatter"
        | "ScatterElements" | "ScatterND" | "TopK" | "Unique" | "Upsample")
}
