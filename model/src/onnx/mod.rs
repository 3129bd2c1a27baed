//! ONNX's messages.
//!
//! A struct names only the fields that this crate reads or changes. All others, those of later
//! versions of ONNX included, ride along in its `rest`.

mod attribute;
pub(crate) mod external;
mod graph;
mod message;
pub(crate) mod ops;
mod weight;

use bytes::Bytes;

pub use self::attribute::AttributeValue;
use self::message::{Field, Packed, Raw, Rest, Sink, messages};
pub(crate) use self::message::{Malformed, Message};

/// The opset that importers and passes emit.
pub(crate) const OPSET: i64 = 13;

/// The oldest version of the file format that has `opset`.
pub(crate) fn ir_version_for(opset: i64) -> i64 {
    match opset {
        ..=14 => 7,
        15..=18 => 8,
        19..=20 => 9,
        21..=22 => 10,
        23 => 11,
        24 => 12,
        _ => 13,
    }
}

messages! {
    ModelProto {
        1 ir_version: i64,
        2 producer_name: Option<Bytes>,
        7 graph: Graph,
        8 opsets: Vec<Opset>,
        14 properties: Vec<Property>,
        20 training: Vec<Training>,
        25 functions: Vec<Function>,
    }

    Opset {
        1 domain: String,
        2 version: i64,
    }

    Training {
        1 initialization: Option<Graph>,
        2 algorithm: Option<Graph>,
    }

    Function {
        1 name: String,
        4 inputs: Vec<String>,
        5 outputs: Vec<String>,
        7 nodes: Vec<Node>,
        9 opsets: Vec<Opset>,
        10 domain: String,
        11 defaults: Vec<Attribute>,
        13 overload: String,
    }

    Graph {
        1 nodes: Vec<Node>,
        2 name: String,
        5 weights: Vec<Weight>,
        11 inputs: Vec<ValueInfo>,
        12 outputs: Vec<ValueInfo>,
        13 value_info: Vec<ValueInfo>,
        15 sparse_weights: Vec<SparseWeight>,
    }

    Node {
        1 inputs: Vec<String>,
        2 outputs: Vec<String>,
        3 name: String,
        4 op: String,
        5 attributes: Vec<Attribute>,
        7 domain: String,
        8 overload: String,
    }

    Attribute {
        1 name: String,
        2 float: Option<f32>,
        3 int: Option<i64>,
        4 string: Option<Bytes>,
        5 tensor: Option<Box<Weight>>,
        6 graph: Option<Box<Graph>>,
        7 floats: Vec<f32>,
        8 ints: Vec<i64>,
        9 strings: Vec<Bytes>,
        10 tensors: Vec<Weight>,
        11 graphs: Vec<Graph>,
        20 kind: i64,
        21 reference: String,
        22 sparse_tensor: Option<Box<SparseWeight>>,
        23 sparse_tensors: Vec<SparseWeight>,
    }

    /// A constant tensor: ONNX's `TensorProto`.
    Weight {
        1 dims: Vec<i64>,
        2 type_code: i64,
        4 float_data: Packed,
        5 int32_data: Packed,
        7 int64_data: Packed,
        8 name: String,
        9 raw_data: Option<Bytes>,
        10 double_data: Packed,
        11 uint64_data: Packed,
        13 external_data: Vec<Entry>,
        14 data_location: Option<i64>,
    }

    SparseWeight {
        1 values: Weight,
        2 indices: Weight,
    }

    Entry {
        1 key: String,
        2 value: String,
    }

    /// Bytes, since a model is usable whatever its author wrote here.
    Property {
        1 key: Bytes,
        2 value: Bytes,
    }

    ValueInfo {
        1 name: String,
        2 kind: Option<ValueType>,
    }

    ValueType {
        1 tensor: Option<TensorType>,
    }

    TensorType {
        1 type_code: i64,
        2 shape: Option<Shape>,
    }

    Shape {
        1 dims: Vec<Dimension>,
    }

    Dimension {
        1 value: Option<i64>,
        2 name: Option<String>,
    }
}

/// Whether `domain` names ONNX's own operations.
pub(crate) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// The version of ONNX's own operations among `opsets`.
pub(crate) fn standard_opset(opsets: &[Opset]) -> Option<i64> {
    opsets.iter().find(|opset| is_standard(&opset.domain)).map(|opset| opset.version)
}
