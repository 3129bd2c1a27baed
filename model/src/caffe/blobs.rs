//! One stored blob, from a binary file or from text.

use bytes::Bytes;
use half::f16;

use super::dims::{shapes, sizes};
use super::text::Fields;
use super::{Fault, fault::ensure};
use crate::import::limits::{MAX_RANK, shape_text};
use crate::wire::{self, Wire, WireError};

/// Weights as little-endian `f32`, which fill `shape`. Those of a file share its memory.
#[derive(Clone)]
pub(super) struct Stored {
    pub shape: Vec<usize>,
    pub data: Bytes,
}

impl Stored {
    pub fn new(shape: &[usize], values: impl Iterator<Item = f32>) -> Self {
        Self { shape: shape.to_vec(), data: bytes_of(values) }
    }

    pub fn values(&self) -> Vec<f32> {
        self.data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
    }

    /// Decodes a `BlobProto`. An error reads on from "the blob".
    pub fn decode(message: &Bytes) -> Result<Self, String> {
        let damaged = |_: WireError| "is damaged".to_owned();
        let (mut dims, mut legacy) = (None, None);
        let (mut floats, mut doubles) = (Pieces::default(), Pieces::default());
        let (mut raw, mut raw_type) = (None, 0);
        for field in wire::fields(message) {
            match field.map_err(damaged)? {
                (axis @ 1..=4, Wire::Varint(size)) => {
                    legacy.get_or_insert([0; 4])[axis as usize - 1] = size as i64;
                }
                (5, Wire::Delimited(bytes) | Wire::Fixed32(bytes)) => floats.push(bytes),
                (7, Wire::Delimited(shape)) => dims = Some(decode_shape(shape).map_err(damaged)?),
                (8, Wire::Delimited(bytes) | Wire::Fixed64(bytes)) => doubles.push(bytes),
                // NVCaffe's two.
                (10, Wire::Varint(code)) => raw_type = code,
                (12, Wire::Delimited(bytes)) => raw = Some(message.slice_ref(bytes)),
                _ => {}
            }
        }
        let (floats, doubles) = (floats.join(message), doubles.join(message));
        let (width, bytes) = match (raw, raw_type) {
            _ if !doubles.is_empty() => (8, doubles),
            (Some(raw), 0..=2) if floats.is_empty() => (8 >> raw_type, raw),
            (Some(_), _) if floats.is_empty() => return Err("holds integers, not weights".into()),
            _ => (4, floats),
        };
        let dims = dims.filter(|dims| !dims.is_empty()).or(legacy.map(Vec::from));
        let shape = checked_shape(&dims.unwrap_or_default(), bytes.len(), width)?;
        let data = match width {
            2 => bytes_of(bytes.as_chunks().0.iter().map(|&x| f16::from_le_bytes(x).to_f32())),
            8 => bytes_of(bytes.as_chunks().0.iter().map(|&x| f64::from_le_bytes(x) as f32)),
            _ => bytes,
        };
        Ok(Self { shape, data })
    }

    /// Reads a `blobs` field of a network definition.
    pub fn from_text(fields: Fields<'_>) -> Result<Self, Fault> {
        let mut dims = shapes(fields, "shape")?.concat();
        for axis in ["num", "channels", "height", "width"] {
            dims.extend(fields.get::<i64>(axis)?);
        }
        let values: Vec<f32> = [fields.all("data")?, fields.all("double_data")?].concat();
        fields.ignore(&["diff", "double_diff"]);
        let shape = checked_shape(&dims, values.len(), 1).map_err(|why| format!("a blob {why}"))?;
        Ok(Self::new(&shape, values.into_iter()))
    }
}

fn bytes_of(values: impl Iterator<Item = f32>) -> Bytes {
    values.map(f32::to_le_bytes).collect::<Vec<_>>().into_flattened().into()
}

fn checked_shape(dims: &[i64], length: usize, width: usize) -> Result<Vec<usize>, String> {
    let shape = sizes(dims).map_err(|why| format!("is invalid: {why}"))?;
    ensure!(
        length.is_multiple_of(width) && length / width == shape.iter().product::<usize>(),
        "has the shape {} but holds {} values",
        shape_text(&shape),
        length / width
    );
    Ok(shape)
}

fn decode_shape(message: &[u8]) -> Result<Vec<i64>, WireError> {
    let mut dims = Vec::new();
    for field in wire::fields(message) {
        match field? {
            (1, Wire::Varint(dim)) => dims.push(dim as i64),
            (1, Wire::Delimited(mut packed)) => {
                while !packed.is_empty() && dims.len() <= MAX_RANK {
                    dims.push(wire::varint(&mut packed)? as i64);
                }
            }
            _ => {}
        }
        // One axis too many is enough for the shape to be refused.
        dims.truncate(MAX_RANK + 1);
    }
    Ok(dims)
}

/// A repeated field, which may come in any number of pieces. A single one is not copied.
#[derive(Default)]
struct Pieces<'a> {
    first: &'a [u8],
    others: Vec<u8>,
}

impl<'a> Pieces<'a> {
    fn push(&mut self, bytes: &'a [u8]) {
        if self.first.is_empty() {
            self.first = bytes;
        } else {
            self.others.extend_from_slice(bytes);
        }
    }

    fn join(self, message: &Bytes) -> Bytes {
        if self.others.is_empty() {
            message.slice_ref(self.first)
        } else {
            [self.first, &self.others].concat().into()
        }
    }
}
