//! Writes a UFF `MetaGraph`. It checks nothing, so it can write broken files as well.

use std::collections::BTreeMap;

/// UFF's code for 32-bit integers.
pub const DT_INT32: i64 = 0x10020;
/// UFF's code for 64-bit integers.
pub const DT_INT64: i64 = 0x10040;
/// UFF's code for half-precision floats.
pub const DT_FLOAT16: i64 = 0x20010;
/// UFF's code for single-precision floats.
pub const DT_FLOAT32: i64 = 0x20020;

/// The value of a node's field.
#[derive(Clone, Debug)]
pub enum Field {
    /// A string.
    Text(String),
    /// A double.
    Float(f64),
    /// A list of doubles.
    Floats(Vec<f64>),
    /// A truth value.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A list of integers.
    Ints(Vec<i64>),
    /// An element type, such as [`DT_FLOAT32`].
    DataType(i64),
    /// Bytes, stored in `referenced_data` under `weights_<node>`.
    Weights(Vec<u8>),
    /// Dimension orders such as `N+C_+CK`, stored in `referenced_data` under `orders_<text>`.
    Orders(String),
    /// A key of `referenced_data`, which need not exist.
    Reference(String),
}

impl From<&str> for Field {
    fn from(text: &str) -> Self {
        Field::Text(text.into())
    }
}

impl Field {
    /// A list of sizes.
    pub fn sizes(sizes: &[usize]) -> Self {
        Field::Ints(sizes.iter().map(|&size| size as i64).collect())
    }
}

/// A UFF file in the making.
#[derive(Clone, Debug, Default)]
pub struct File {
    nodes: Vec<Vec<u8>>,
    marks: Vec<Vec<u8>>,
    referenced: BTreeMap<String, Vec<u8>>,
    has_custom: bool,
}

impl File {
    /// Adds a node.
    pub fn node(
        &mut self,
        id: &str,
        operation: &str,
        inputs: &[&str],
        fields: &[(&str, Field)],
    ) -> &mut Self {
        let mut node = bytes(1, id);
        node.extend(inputs.iter().flat_map(|input| bytes(2, input)));
        node.extend(bytes(3, operation));
        for (key, field) in fields {
            node.extend(entry(4, key, &self.data(id, field)));
        }
        self.has_custom |= operation.starts_with('_');
        if operation == "MarkOutput" { &mut self.marks } else { &mut self.nodes }.push(node);
        self
    }

    /// Adds an FP32 `Input`; -1 is an unknown size.
    pub fn input(&mut self, id: &str, shape: &[i64]) -> &mut Self {
        let shape = Field::Ints(shape.to_vec());
        self.node(id, "Input", &[], &[("dtype", Field::DataType(DT_FLOAT32)), ("shape", shape)])
    }

    /// Adds a `Const` from little-endian bytes.
    pub fn constant(&mut self, id: &str, dtype: i64, shape: &[usize], data: Vec<u8>) -> &mut Self {
        let fields = [
            ("dtype", Field::DataType(dtype)),
            ("shape", Field::sizes(shape)),
            ("values", Field::Weights(data)),
        ];
        self.node(id, "Const", &[], &fields)
    }

    /// Adds an FP32 `Const`.
    pub fn floats(&mut self, id: &str, shape: &[usize], values: &[f32]) -> &mut Self {
        self.constant(id, DT_FLOAT32, shape, values.iter().flat_map(|v| v.to_le_bytes()).collect())
    }

    /// Adds an INT32 `Const`.
    pub fn ints(&mut self, id: &str, shape: &[usize], values: &[i32]) -> &mut Self {
        self.constant(id, DT_INT32, shape, values.iter().flat_map(|v| v.to_le_bytes()).collect())
    }

    /// Adds the next `MarkOutput_<n>`.
    pub fn output(&mut self, id: &str) -> &mut Self {
        self.node(&format!("MarkOutput_{}", self.marks.len()), "MarkOutput", &[id], &[])
    }

    /// The file. As in real ones, nodes run from output to input, and the marks come last.
    pub fn to_bytes(&self) -> Vec<u8> {
        let descriptor = |id| bytes(3, [bytes(1, id), int(2, 1)].concat());
        let mut file = [int(1, 1), int(2, 1), descriptor("tensorflow_extension")].concat();
        if self.has_custom {
            file.extend(descriptor("custom"));
        }
        let mut graph = bytes(1, "main");
        graph.extend(self.nodes.iter().rev().chain(&self.marks).flat_map(|node| bytes(2, node)));
        file.extend(bytes(4, graph));
        file.extend(self.referenced.iter().flat_map(|(key, data)| entry(5, key, data)));
        file
    }

    fn data(&mut self, node: &str, field: &Field) -> Vec<u8> {
        match field {
            Field::Text(text) => bytes(1, text),
            Field::Float(value) => [&[3 << 3 | 1][..], &value.to_le_bytes()].concat(),
            Field::Floats(values) => {
                bytes(4, packed(values.iter().flat_map(|value| value.to_le_bytes()).collect()))
            }
            Field::Bool(value) => int(5, i64::from(*value)),
            Field::Int(value) => int(7, *value),
            Field::Ints(values) => bytes(8, int_list(values)),
            Field::DataType(code) => int(101, *code),
            Field::Weights(blob) => self.refer(format!("weights_{node}"), bytes(9, blob)),
            Field::Orders(text) => {
                let list: Vec<u8> = text.split('_').flat_map(|one| bytes(1, order(one))).collect();
                self.refer(format!("orders_{text}"), bytes(104, list))
            }
            Field::Reference(key) => bytes(100, key),
        }
    }

    fn refer(&mut self, key: String, data: Vec<u8>) -> Vec<u8> {
        let reference = bytes(100, &key);
        self.referenced.insert(key, data);
        reference
    }
}

/// A `DimensionOrders`: where each letter stands in `NC+` (data) or `KC+` (weights).
fn order(letters: &str) -> Vec<u8> {
    let positions = letters.chars().flat_map(|letter| match letter {
        'N' | 'K' => vec![0],
        'C' => vec![1],
        _ => vec![2, i64::from(i32::MAX)],
    });
    bytes(1, [int(1, -1), bytes(2, int_list(&positions.collect::<Vec<_>>()))].concat())
}

fn int_list(values: &[i64]) -> Vec<u8> {
    packed(values.iter().flat_map(|&value| varint(value as u64)).collect())
}

fn packed(elements: Vec<u8>) -> Vec<u8> {
    if elements.is_empty() { elements } else { bytes(1, elements) }
}

fn entry(number: u64, key: &str, data: &[u8]) -> Vec<u8> {
    bytes(number, [bytes(1, key), bytes(2, data)].concat())
}

fn bytes(number: u64, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    [&varint(number << 3 | 2), &varint(payload.len() as u64), payload].concat()
}

fn int(number: u64, value: i64) -> Vec<u8> {
    [varint(number << 3), varint(value as u64)].concat()
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut encoded = Vec::new();
    while value >= 0x80 {
        encoded.push(value as u8 | 0x80);
        value >>= 7;
    }
    encoded.push(value as u8);
    encoded
}
