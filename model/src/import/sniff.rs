//! Tells what a file is from its content, since names mislead: a failed download keeps its name.

use std::fmt;

use super::encoding;
use crate::wire::{self, Wire, WireError};

/// How much of a file decides whether it is text, and which.
const HEAD_BYTES: usize = 64 << 10;

/// What a file holds, judged by its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileKind {
    /// An ONNX model.
    Onnx,
    /// A Caffe network definition, as text.
    Prototxt,
    /// Caffe's trained weights.
    Caffemodel,
    /// One Caffe blob, usually a mean image.
    Binaryproto,
    /// Caffe's training settings, as text.
    Solver,
    /// A snapshot of Caffe's optimiser.
    SolverState,
    /// A UFF model.
    Uff,
    /// The text dump that the UFF converter writes beside a model.
    UffText,
    /// A TensorFlow graph, binary or text.
    TensorFlow,
    /// A serialised TensorRT engine, alone or after the JSON that Ultralytics adds.
    Plan,
    /// An HDF5 file.
    Hdf5,
    /// A zip, tar or compressed file.
    Archive,
    /// The stand-in that Git leaves for a large file.
    LfsPointer,
    /// A web page.
    Html,
    /// Nothing, or white space.
    Empty,
    /// Other text.
    Text,
    /// Other binary data.
    Unknown,
}

impl FileKind {
    /// Judges a file by `bytes`: all of it, or its first 64 KiB. A truncated file keeps its kind.
    #[must_use]
    pub fn of(bytes: &[u8]) -> Self {
        let head = &bytes[..bytes.len().min(HEAD_BYTES)];
        by_magic(head).or_else(|| by_text(head)).unwrap_or_else(|| by_fields(bytes))
    }

    /// What to do on finding this where a model was expected.
    pub(crate) fn advice(self) -> Option<&'static str> {
        Some(match self {
            Self::LfsPointer => "run `git lfs pull` to get the real file",
            Self::Html => "the download saved a page about the file; fetch the raw file",
            Self::Archive => "unpack it first; a PyTorch checkpoint must be exported to ONNX",
            Self::Empty => "the download or the copy may have failed",
            Self::Solver => "the network is the file that its `net` field names",
            Self::SolverState => "the weights are in the .caffemodel of the same iteration",
            Self::UffText => "it lacks the weights, so use the .uff file written with it",
            Self::TensorFlow => "convert it to ONNX, for instance with tf2onnx",
            Self::Hdf5 => "save Caffe weights as .caffemodel, or convert a Keras model to ONNX",
            Self::Plan => "it can be run, but not turned back into a model",
            _ => return None,
        })
    }
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Onnx => "an ONNX model",
            Self::Prototxt => "a Caffe network definition (.prototxt)",
            Self::Caffemodel => "a Caffe weights file (.caffemodel)",
            Self::Binaryproto => "a Caffe mean file (.binaryproto)",
            Self::Solver => "a Caffe solver file",
            Self::SolverState => "a Caffe solver snapshot (.solverstate)",
            Self::Uff => "a UFF model",
            Self::UffText => "a UFF text dump (.pbtxt)",
            Self::TensorFlow => "a TensorFlow graph",
            Self::Plan => "a TensorRT plan",
            Self::Hdf5 => "an HDF5 file",
            Self::Archive => "an archive",
            Self::LfsPointer => "a Git LFS pointer",
            Self::Html => "an HTML page",
            Self::Empty => "an empty file",
            Self::Text => "text of an unknown kind",
            Self::Unknown => "binary data of an unknown kind",
        })
    }
}

fn by_magic(head: &[u8]) -> Option<FileKind> {
    const MAGIC: [(&[u8], FileKind); 11] = [
        (b"ptrt", FileKind::Plan),
        (b"ftrt", FileKind::Plan),
        (b"vtrt", FileKind::Plan),
        (b"\x89HDF", FileKind::Hdf5),
        (b"PK\x03\x04", FileKind::Archive),
        (b"\x1f\x8b", FileKind::Archive),
        (b"BZh", FileKind::Archive),
        (b"\xfd7zXZ", FileKind::Archive),
        (b"7z\xbc\xaf", FileKind::Archive),
        (b"Rar!", FileKind::Archive),
        (b"\x28\xb5\x2f\xfd", FileKind::Archive),
    ];
    let tar = || (head.get(257..262) == Some(b"ustar")).then_some(FileKind::Archive);
    let known = MAGIC.iter().find(|(magic, _)| head.starts_with(magic)).map(|&(_, kind)| kind);
    known.or_else(tar).or_else(|| is_ultralytics_engine(head).then_some(FileKind::Plan))
}

/// It has the length of a JSON object, that object, and then a plan, which may lie beyond `head`.
fn is_ultralytics_engine(head: &[u8]) -> bool {
    let [a, b, c, 0, b'{', b'"' | b'}', ..] = *head else { return false };
    let plan = 4 + u32::from_le_bytes([a, b, c, 0]) as usize;
    head.get(plan + 1..plan + 4).is_none_or(|magic| magic == b"trt")
}

fn by_text(head: &[u8]) -> Option<FileKind> {
    let text = encoding::decode(head);
    // Tools that pad a file, or end it with DOS's mark, leave these behind.
    let text = text.trim_end_matches(['\0', '\x1a']).trim_start_matches('\u{feff}').trim();
    if text.is_empty() && !head.contains(&0) {
        return Some(FileKind::Empty);
    }
    if text.starts_with("version https://git-lfs") {
        return Some(FileKind::LfsPointer);
    }
    let is_binary = |c: char| c < ' ' && !c.is_whitespace();
    // A caffemodel whose name has 60 letters starts with a line feed and `<`.
    if text.starts_with('<') && !text.chars().take(256).any(is_binary) {
        return Some(FileKind::Html);
    }
    let (mut depth, mut word, mut kind) = (0_usize, String::new(), None);
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        if c.is_ascii_alphanumeric() || c == '_' {
            word.push(c);
            continue;
        }
        if depth == 0 && !word.is_empty() {
            let next = if c.is_whitespace() {
                chars.as_str().trim_start().chars().next()
            } else {
                Some(c)
            };
            if matches!(next, Some(':' | '{' | '<' | '#')) {
                kind = kind.or_else(|| by_field_name(&word));
            }
        }
        word.clear();
        match c {
            '#' => drop(chars.find(|&c| matches!(c, '\n' | '\r' | '\0'))),
            '"' | '\'' => drop(chars.find(|&end| end == c || end < ' ')),
            '{' | '<' => depth += 1,
            '}' | '>' => depth = depth.saturating_sub(1),
            // After a field's name, a stray byte is a syntax error for the parser to locate.
            _ if is_binary(c) => return kind,
            _ => {}
        }
    }
    kind.or((!text.is_empty() && !text.contains(is_binary)).then_some(FileKind::Text))
}

fn by_field_name(name: &str) -> Option<FileKind> {
    Some(match name {
        "layer" | "layers" | "input" | "input_dim" | "input_shape" => FileKind::Prototxt,
        "net" | "net_param" | "train_net" | "test_net" | "base_lr" | "lr_policy" | "max_iter"
        | "test_iter" | "solver_mode" => FileKind::Solver,
        "descriptor_core_version" | "descriptors" | "graphs" => FileKind::UffText,
        "node" => FileKind::TensorFlow,
        _ => return None,
    })
}

/// Protocol buffers have no magic number, but each format starts with its own few fields.
fn by_fields(bytes: &[u8]) -> FileKind {
    #[derive(Clone, Copy, PartialEq)]
    enum Field {
        Number(u32),
        Bytes(u32),
    }
    use Field::{Bytes, Number};

    let mut seen = Vec::new();
    let mut first: &[u8] = &[];
    for field in wire::fields(bytes).take(16) {
        match field {
            Ok((number, Wire::Delimited(payload))) => {
                first = if seen.is_empty() { payload } else { first };
                seen.push(Bytes(number));
            }
            Ok((number, _)) => seen.push(Number(number)),
            Err(WireError::Truncated { field: Some(number), .. }) => seen.push(Bytes(number)),
            Err(_) => break,
        }
    }
    let has = |field| seen.contains(&field);
    let is_node = || {
        let start: Vec<_> = wire::fields(first).take(2).collect();
        matches!(start[..], [Ok((1, Wire::Delimited(_))), Ok((2, Wire::Delimited(_)))])
    };
    match seen[..] {
        [Number(1), Number(2), Bytes(3 | 4), ..] => FileKind::Uff,
        [Number(1), Number(2), Number(3), ..] | [Number(2), Number(3), Number(4), ..] => {
            FileKind::Binaryproto
        }
        [Bytes(5), ..] | [Bytes(7), Bytes(5 | 8 | 12), ..] | [Bytes(7), Number(5 | 8 | 10), ..] => {
            FileKind::Binaryproto
        }
        [Number(1), Bytes(2), Bytes(3), Bytes(3), ..] => FileKind::SolverState,
        [Number(1), Bytes(2..=8) | Number(5), ..] => FileKind::Onnx,
        [Bytes(1), Bytes(1), ..] if is_node() => FileKind::TensorFlow,
        [Bytes(1..=4 | 6 | 8 | 100), ..] if has(Bytes(100)) => FileKind::Caffemodel,
        // A serialiser may leave out ONNX's version or reorder its fields.
        _ if has(Bytes(7)) && has(Bytes(8)) => FileKind::Onnx,
        [Bytes(1 | 2), ..] if has(Bytes(2)) => FileKind::Caffemodel,
        _ => FileKind::Unknown,
    }
}
