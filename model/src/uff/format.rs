//! Decodes the `MetaGraph` message that a UFF file consists of. Weights stay in the file's bytes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

use super::node::{Data, Node};
use crate::import::encoding::narrow;
use crate::import::limits::MAX_LAYERS;
use crate::wire::{self, Wire, WireError};

/// Names are copied into those of the nodes made for them.
const MAX_NAME_BYTES: usize = 1024;
const MAX_FIELDS: usize = 256;
/// The inputs of all nodes together. Each takes a few bytes in the file, and may become a node.
const MAX_EDGES: usize = 2 * MAX_LAYERS;

/// Why the bytes hold no graph.
pub(super) enum Damage {
    /// The file lacks at least this many bytes.
    Truncated(u64),
    Invalid(String),
}

impl From<WireError> for Damage {
    fn from(_: WireError) -> Self {
        Damage::Invalid("the file is damaged: it breaks the protocol buffer encoding".into())
    }
}

type Decoded<T> = Result<T, Damage>;
type References<'a> = HashMap<Cow<'a, str>, Rc<Data<'a>>>;

/// The nodes of the file's graph, in the file's order.
pub(super) fn decode(bytes: &[u8]) -> Decoded<Vec<Node<'_>>> {
    let (mut graph, mut references) = (None, References::new());
    for field in wire::fields(bytes) {
        // Only here does a message's end mean the end of the file.
        if let Err(WireError::Truncated { missing, .. }) = field {
            return Err(Damage::Truncated(missing));
        }
        match field? {
            (1, Wire::Varint(version)) if version != 1 => {
                return Err(Damage::Invalid(format!("it is UFF version {version}, not 1")));
            }
            (4, Wire::Delimited(_)) if graph.is_some() => {
                return Err(Damage::Invalid("it holds more than one graph".into()));
            }
            (4, Wire::Delimited(message)) => graph = Some(message),
            (5, Wire::Delimited(message)) => {
                let (key, value) = entry(message)?;
                references.insert(key, Rc::new(value));
            }
            _ => {}
        }
    }
    let no_graph = || Damage::Invalid("it holds no graph, so it is probably truncated".into());
    let (mut nodes, mut edges) = (Vec::new(), 0);
    for field in wire::fields(graph.ok_or_else(no_graph)?) {
        if let (2, Wire::Delimited(message)) = field? {
            if nodes.len() == MAX_LAYERS {
                return Err(Damage::Invalid(format!("it is over the limit of {MAX_LAYERS} nodes")));
            }
            nodes.push(node(message, &references, &mut edges)?);
        }
    }
    Ok(nodes)
}

fn node<'a>(
    message: &'a [u8],
    references: &References<'a>,
    edges: &mut usize,
) -> Decoded<Node<'a>> {
    let mut node = Node::default();
    for field in wire::fields(message) {
        match field? {
            (1, Wire::Delimited(text)) => node.id = name(text)?,
            (2, Wire::Delimited(_)) if *edges == MAX_EDGES => {
                return Err(Damage::Invalid(format!(
                    "it is over the limit of {MAX_EDGES} node inputs"
                )));
            }
            (2, Wire::Delimited(text)) => {
                node.inputs.push(name(text)?);
                *edges += 1;
            }
            (3, Wire::Delimited(text)) => node.operation = name(text)?,
            (4, Wire::Delimited(_)) if node.fields.len() == MAX_FIELDS => {
                return Err(Damage::Invalid(format!(
                    "node {:?} is over the limit of {MAX_FIELDS} fields",
                    node.id
                )));
            }
            (4, Wire::Delimited(message)) => {
                let (key, value) = entry(message)?;
                let value = match value {
                    Data::Reference(to) => references.get(&to).cloned().ok_or_else(|| {
                        Damage::Invalid(format!(
                            "node {:?} refers to the data {to:?}, which the file lacks; \
                             it is probably truncated",
                            node.id
                        ))
                    })?,
                    value => Rc::new(value),
                };
                node.fields.push((key, value));
            }
            _ => {}
        }
    }
    Ok(node)
}

fn name(text: &[u8]) -> Decoded<Cow<'_, str>> {
    if text.len() > MAX_NAME_BYTES {
        return Err(Damage::Invalid(format!("a name is over the limit of {MAX_NAME_BYTES} bytes")));
    }
    Ok(narrow(text))
}

/// One entry of a map from strings to `Data`.
fn entry(message: &[u8]) -> Decoded<(Cow<'_, str>, Data<'_>)> {
    let (mut key, mut value) = (Cow::Borrowed(""), Data::Empty);
    for field in wire::fields(message) {
        match field? {
            (1, Wire::Delimited(text)) => key = narrow(text),
            (2, Wire::Delimited(message)) => value = data(message)?,
            _ => {}
        }
    }
    Ok((key, value))
}

fn data(message: &[u8]) -> Decoded<Data<'_>> {
    let mut data = Data::Empty;
    for field in wire::fields(message) {
        data = match field? {
            (1, Wire::Delimited(text)) => Data::Text(narrow(text)),
            (2, Wire::Delimited(list)) => Data::Texts(items(list, |text| Ok(narrow(text)))?),
            (3, Wire::Fixed64(bytes)) => Data::Floats(doubles(bytes)?),
            (4, Wire::Delimited(list)) => Data::Floats(float_list(list)?),
            (5 | 7, Wire::Varint(value)) => Data::Ints(vec![value as i64]),
            (6 | 8 | 102, Wire::Delimited(list)) => Data::Ints(int_list(list)?),
            (9, Wire::Delimited(blob)) => Data::Blob(blob),
            (100, Wire::Delimited(key)) => Data::Reference(narrow(key)),
            (101, Wire::Varint(code)) => Data::Type(code),
            (103, Wire::Delimited(message)) => Data::Orders(vec![order(message)?]),
            (104, Wire::Delimited(list)) => Data::Orders(items(list, order)?),
            _ => continue,
        };
    }
    Ok(data)
}

/// The items of a list of strings or messages.
fn items<'a, T>(list: &'a [u8], item: impl Fn(&'a [u8]) -> Decoded<T>) -> Decoded<Vec<T>> {
    let mut items = Vec::new();
    for field in wire::fields(list) {
        if let (1, Wire::Delimited(bytes)) = field? {
            items.push(item(bytes)?);
        }
    }
    Ok(items)
}

/// The one list of positions in a `DimensionOrders`, whose key says nothing.
fn order(message: &[u8]) -> Decoded<Vec<i64>> {
    let mut positions = Vec::new();
    for entry in items(message, Ok)? {
        for field in wire::fields(entry) {
            if let (2, Wire::Delimited(list)) = field? {
                positions = int_list(list)?;
            }
        }
    }
    Ok(positions)
}

fn int_list(list: &[u8]) -> Decoded<Vec<i64>> {
    let mut values = Vec::new();
    for field in wire::fields(list) {
        match field? {
            (1, Wire::Varint(value)) => values.push(value as i64),
            (1, Wire::Delimited(mut packed)) => {
                while !packed.is_empty() {
                    values.push(wire::varint(&mut packed)? as i64);
                }
            }
            _ => {}
        }
    }
    Ok(values)
}

fn float_list(list: &[u8]) -> Decoded<Vec<f64>> {
    let mut values = Vec::new();
    for field in wire::fields(list) {
        if let (1, Wire::Fixed64(bytes) | Wire::Delimited(bytes)) = field? {
            values.extend(doubles(bytes)?);
        }
    }
    Ok(values)
}

fn doubles(bytes: &[u8]) -> Decoded<Vec<f64>> {
    match bytes.as_chunks() {
        (chunks, []) => Ok(chunks.iter().map(|&chunk| f64::from_le_bytes(chunk)).collect()),
        _ => Err(WireError::Malformed.into()),
    }
}
