//! NumPy's files: `.npy` for one tensor, and `.npz` for several with names.
//!
//! Arrays in Fortran order or big-endian are converted as they are read. A file that is written
//! appears whole or not at all.

use std::collections::HashSet;
use std::io::{self, Cursor, Read, Write};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::file::{self, Staged};
use crate::{DataType, Error, Result, Tensor, TensorInfo};

const MAGIC: &[u8] = b"\x93NUMPY";
const ZIP_MAGIC: &[u8] = b"PK";
/// NumPy's own limit.
const MAX_HEADER: usize = 10_000;

/// Each type that NumPy has, as its headers spell it after the byte order.
const TYPES: [(DataType, &str); 12] = [
    (DataType::F16, "f2"),
    (DataType::F32, "f4"),
    (DataType::F64, "f8"),
    (DataType::I8, "i1"),
    (DataType::I16, "i2"),
    (DataType::I32, "i4"),
    (DataType::I64, "i8"),
    (DataType::U8, "u1"),
    (DataType::U16, "u2"),
    (DataType::U32, "u4"),
    (DataType::U64, "u8"),
    (DataType::Bool, "b1"),
];

/// Why bytes give no tensor.
#[derive(thiserror::Error, Debug)]
enum Fault {
    /// They hold something else, such as text.
    #[error("it holds {0}, which is no tensor type")]
    NoTensor(String),
    #[error("{0}")]
    Damaged(String),
}

impl From<&str> for Fault {
    fn from(reason: &str) -> Self {
        Fault::Damaged(reason.to_owned())
    }
}

/// Reads a `.npy` file.
pub fn read(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    decode(&file::read(path)?)
        .map_err(|fault| invalid(path, "a NumPy .npy file", fault.to_string()))
}

/// Reads a `.npz` file, compressed or not, and gives its arrays in the file's order. Entries that
/// are no tensors, such as text or Python objects, are left out, unless there are no others.
pub fn read_npz(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    read_npz_for(path, &[])
}

/// The same, but it is an error if the entry `NAME` or `in/NAME` of one of `inputs` is no tensor.
pub fn read_npz_for(
    path: impl AsRef<Path>,
    inputs: &[TensorInfo],
) -> Result<Vec<(String, Tensor)>> {
    let path = path.as_ref();
    let is_needed = |name: &str| {
        inputs
            .iter()
            .any(|input| [Some(name), name.strip_prefix("in/")].contains(&Some(input.name())))
    };
    decode_archive(&file::read(path)?, is_needed)
        .map_err(|reason| invalid(path, "a NumPy .npz file", reason))
}

/// Writes a `.npy` file. Fails for BF16, FP8 and 4-bit types, which NumPy lacks.
pub fn write(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    Staged::write(path.as_ref(), |writer| encode(tensor, writer))?.commit()
}

/// Writes an uncompressed `.npz` file. Fails as [`write()`] does, and if a name comes twice.
pub fn write_npz<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<()> {
    let staged = Staged::write(path.as_ref(), |writer| {
        let (mut archive, mut names) = (ZipWriter::new(writer), HashSet::new());
        for (name, tensor) in tensors {
            let name = name.as_ref();
            if !names.insert(name.to_owned()) {
                return Err(io::Error::other(format!("two tensors are named {name:?}")));
            }
            let options = SimpleFileOptions::default()
                .compression_method(CompressionMethod::Stored)
                .large_file(tensor.as_bytes().len() >= 1 << 31);
            archive.start_file(format!("{name}.npy"), options)?;
            encode(tensor, &mut archive)?;
        }
        archive.finish()?;
        Ok(())
    });
    staged?.commit()
}

fn invalid(path: &Path, expected: &'static str, reason: String) -> Error {
    Error::Format { path: Some(path.to_owned()), expected, reason }
}

fn decode_archive(
    bytes: &[u8],
    is_needed: impl Fn(&str) -> bool,
) -> Result<Vec<(String, Tensor)>, String> {
    if bytes.starts_with(MAGIC) {
        return Err("it is a .npy file, which holds one array with no name".to_owned());
    } else if !bytes.starts_with(ZIP_MAGIC) {
        return Err("it is not a zip archive".to_owned());
    }
    let damaged = |error| format!("it is damaged or truncated ({error})");
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    let (mut arrays, mut left_out) = (Vec::new(), None);
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(damaged)?;
        let mut contents = Vec::new();
        entry.read_to_end(&mut contents).map_err(|error| damaged(error.into()))?;
        let (name, decoded) = match entry.name().strip_suffix(".npy") {
            Some(name) => (name, decode(&contents)),
            None if contents.starts_with(MAGIC) => (entry.name(), decode(&contents)),
            None => (entry.name(), Err(Fault::NoTensor("another kind of file".to_owned()))),
        };
        let explain = |fault: Fault| format!("in entry {name:?}, {fault}");
        match decoded {
            Ok(tensor) => arrays.push((name.to_owned(), tensor)),
            Err(fault @ Fault::NoTensor(_)) if !is_needed(name) => left_out = Some(explain(fault)),
            Err(fault) => return Err(explain(fault)),
        }
    }
    left_out.filter(|_| arrays.is_empty()).map_or(Ok(arrays), Err)
}

fn decode(mut bytes: &[u8]) -> Result<Tensor, Fault> {
    check_header(bytes)?;
    let header = NpyHeader::from_reader(&mut bytes)
        .map_err(|error| Fault::Damaged(format!("its header is damaged ({error})")))?;
    let unsupported = || Fault::NoTensor(header.dtype().descr());
    let DType::Plain(spelling) = header.dtype() else { return Err(unsupported()) };
    let code = format!("{}{}", spelling.type_char().to_str(), spelling.size_field());
    let (data_type, _) = *TYPES.iter().find(|(_, known)| *known == code).ok_or_else(unsupported)?;
    let shape: Vec<usize> = header.shape().iter().map(|&dim| dim as usize).collect();
    if data_type.bytes_for(&shape) != Some(bytes.len()) {
        let size = bytes.len();
        return Err(Fault::Damaged(format!(
            "{data_type} {shape:?} does not match its {size} bytes of data"
        )));
    }
    let size = spelling.size_field() as usize;
    if header.order() == Order::Fortran || spelling.endianness() == Endianness::Big {
        let mut converted = match header.order() {
            Order::Fortran => row_major(bytes, &shape, size),
            Order::C => bytes.to_vec(),
        };
        if spelling.endianness() == Endianness::Big {
            converted.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        return Tensor::from_bytes(data_type, shape, &converted)
            .map_err(|error| Fault::Damaged(error.to_string()));
    }
    Tensor::from_bytes(data_type, shape, bytes).map_err(|error| Fault::Damaged(error.to_string()))
}

/// Refuses what would make the header's parser allocate, recurse or multiply without bound.
fn check_header(bytes: &[u8]) -> Result<(), Fault> {
    let (length, rest) = match bytes.strip_prefix(MAGIC) {
        Some([1, _, a, b, rest @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        Some([_, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        Some(_) => return Err("it is truncated".into()),
        None if bytes.is_empty() => return Err("it is empty".into()),
        None if bytes.starts_with(ZIP_MAGIC) => {
            return Err("it is a zip archive, as .npz files are".into());
        }
        None => return Err("it does not start as NumPy's files do".into()),
    };
    let text = rest.get(..length as usize).ok_or("it is truncated")?;
    if text.len() > MAX_HEADER || text.iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
        return Err(Fault::NoTensor("a type for records or dates".to_owned()));
    }
    let mut numbers = text.split(|byte| !byte.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let product = numbers.try_fold(1_usize, |product, digits| {
        product.checked_mul(str::from_utf8(digits).ok()?.parse::<usize>().ok()?.max(1))
    });
    product.map(drop).ok_or("its shape is too large".into())
}

fn row_major(column_major: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(column_major.len());
    for mut index in 0..column_major.len() / size {
        let mut source = 0;
        for &dim in shape.iter().rev() {
            source = source * dim + index % dim;
            index /= dim;
        }
        bytes.extend_from_slice(&column_major[source * size..][..size]);
    }
    bytes
}

fn encode(tensor: &Tensor, writer: &mut impl Write) -> io::Result<()> {
    let data_type = tensor.data_type();
    let known = TYPES.iter().find(|(known, _)| *known == data_type);
    let (_, code) = known.ok_or_else(|| io::Error::other(format!("NumPy has no {data_type}")))?;
    let order = if data_type.size() == Some(1) { '|' } else { '<' };
    let shape: String = tensor.shape().iter().map(|dim| format!("{dim}, ")).collect();
    let header =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape})}}");
    // The data starts on a multiple of 64 bytes, after a line break.
    let prefix = MAGIC.len() + 4;
    let width = (prefix + header.len() + 1).next_multiple_of(64) - prefix - 1;
    let length = u16::try_from(width + 1).map_err(|_| io::Error::other("too many axes"))?;
    writer.write_all(&[MAGIC, &[1, 0], &length.to_le_bytes()].concat())?;
    writeln!(writer, "{header:width$}")?;
    writer.write_all(tensor.as_bytes())
}
