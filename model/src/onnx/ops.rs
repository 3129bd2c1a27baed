//! Families of operations that inference and the passes treat alike.

/// Each output element depends on the same element of the first input alone. Any further inputs
/// are scalars.
#[rustfmt::skip]
pub(crate) fn is_unary(op: &str) -> bool {
    matches!(op,
        "Abs" | "Acos" | "Acosh" | "Asin" | "Asinh" | "Atan" | "Atanh" | "BitwiseNot" | "Cast"
        | "Ceil" | "Celu" | "Clip" | "Cos" | "Cosh" | "Dropout" | "Elu" | "Erf" | "Exp" | "Expm1" | "Floor"
        | "Gelu" | "HardSigmoid" | "HardSwish" | "Identity" | "IsInf" | "IsNaN" | "LeakyRelu"
        | "Log" | "Log1p" | "Mish" | "Neg" | "Not" | "Reciprocal" | "Relu" | "Round" | "Selu" | "Shrink"
        | "Sigmoid" | "Sign" | "Sin" | "Sinh" | "Softplus" | "Softsign" | "Sqrt" | "Swish" | "Tan"
        | "Tanh" | "ThresholdedRelu")
}

pub(crate) fn is_comparison(op: &str) -> bool {
    matches!(op, "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual")
}

/// Works element by element on inputs that are broadcast against each other.
#[rustfmt::skip]
pub(crate) fn is_broadcast(op: &str) -> bool {
    is_comparison(op) || matches!(op,
        "Add" | "And" | "BitShift" | "BitwiseAnd" | "BitwiseOr" | "BitwiseXor" | "Div" | "Max"
        | "Mean" | "Min" | "Mod" | "Mul" | "Or" | "PRelu" | "Pow" | "Sub" | "Sum" | "Where" | "Xor")
}

/// Collapses the axes that its `axes` names.
pub(crate) fn is_reduction(op: &str) -> bool {
    op.starts_with("Reduce")
}

pub(crate) fn is_softmax(op: &str) -> bool {
    matches!(op, "LogSoftmax" | "Softmax")
}

/// Keeps the elements in their order, under another shape.
pub(crate) fn is_reshape(op: &str) -> bool {
    matches!(op, "Flatten" | "Reshape" | "Squeeze" | "Unsqueeze")
}

/// Copies elements, and computes nothing from them.
#[rustfmt::skip]
pub(crate) fn is_movement(op: &str) -> bool {
    is_reshape(op) || matches!(op,
        "Concat" | "DepthToSpace" | "Dropout" | "Expand" | "Gather" | "GatherElements" | "GatherND"
        | "Identity" | "Pad" | "Slice" | "SpaceToDepth" | "Split" | "Tile" | "Transpose" | "Trilu")
}

pub(crate) fn is_recurrent(op: &str) -> bool {
    matches!(op, "GRU" | "LSTM" | "RNN")
}

pub(crate) fn is_pooling(op: &str) -> bool {
    matches!(op.trim_start_matches("Global"), "AveragePool" | "LpPool" | "MaxPool")
}

/// Rescales its first input by statistics, and keeps its shape.
#[rustfmt::skip]
pub(crate) fn is_normalization(op: &str) -> bool {
    matches!(op,
        "BatchNormalization" | "GroupNormalization" | "Hardmax" | "InstanceNormalization" | "LRN"
        | "LayerNormalization" | "LogSoftmax" | "LpNormalization" | "MeanVarianceNormalization"
        | "RMSNormalization" | "Softmax")
}
