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
use crate::{DataType, Error, Result, Tensor};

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

/// Reads a `.npy` file.
pub fn read(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    decode(&file::read(path)?).map_err(|reason| invalid(path, "a NumPy .npy file", reason))
}

/// Reads a `.npz` file, compressed or not, and gives its arrays in the file's order.
pub fn read_npz(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    let path = path.as_ref();
    decode_archive(&file::read(path)?).map_err(|reason| invalid(path, "a NumPy .npz file", reason))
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

fn decode_archive(bytes: &[u8]) -> Result<Vec<(String, Tensor)>, String> {
    if bytes.starts_with(MAGIC) {
        return Err("it is a .npy file, which holds one array with no name".to_owned());
    } else if !bytes.starts_with(ZIP_MAGIC) {
        return Err("it is not a zip archive".to_owned());
    }
    let damaged = |error| format!("it is damaged or truncated ({error})");
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    let entries = (0..archive.len()).map(|index| {
        let mut entry = archive.by_index(index).map_err(damaged)?;
        let name = entry.name().strip_suffix(".npy").unwrap_or(entry.name()).to_owned();
        let mut contents = Vec::new();
        entry.read_to_end(&mut contents).map_err(|error| damaged(error.into()))?;
        let tensor = decode(&contents).map_err(|reason| format!("in entry {name:?}, {reason}"))?;
        Ok((name, tensor))
    });
    entries.collect()
}

fn decode(mut bytes: &[u8]) -> Result<Tensor, String> {
    check_header(bytes)?;
    let header = NpyHeader::from_reader(&mut bytes)
        .map_err(|error| format!("its header is damaged ({error})"))?;
    let unsupported = || format!("it holds {}, which is no tensor type", header.dtype().descr());
    let DType::Plain(spelling) = header.dtype() else { return Err(unsupported()) };
    let code = format!("{}{}", spelling.type_char().to_str(), spelling.size_field());
    let (data_type, _) = *TYPES.iter().find(|(_, known)| *known == code).ok_or_else(unsupported)?;
    let shape: Vec<usize> = header.shape().iter().map(|&dim| dim as usize).collect();
    if data_type.bytes_for(&shape) != Some(bytes.len()) {
        let size = bytes.len();
        return Err(format!("{data_type} {shape:?} does not match its {size} bytes of data"));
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
        return Tensor::from_bytes(data_type, shape, &converted).map_err(|error| error.to_string());
    }
    Tensor::from_bytes(data_type, shape, bytes).map_err(|error| error.to_string())
}

/// Refuses what would make the header's parser allocate, recurse or multiply without bound.
fn check_header(bytes: &[u8]) -> Result<(), &'static str> {
    let (length, rest) = match bytes.strip_prefix(MAGIC) {
        Some([1, _, a, b, rest @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        Some([_, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        Some(_) => return Err("it is truncated"),
        None if bytes.is_empty() => return Err("it is empty"),
        None if bytes.starts_with(ZIP_MAGIC) => {
            return Err("it is a zip archive, as .npz files are");
        }
        None => return Err("it does not start as NumPy's files do"),
    };
    let text = rest.get(..length as usize).ok_or("it is truncated")?;
    if text.len() > MAX_HEADER || text.iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
        return Err("it holds records, not numbers");
    }
    let mut numbers = text.split(|byte| !byte.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let product = numbers.try_fold(1_usize, |product, digits| {
        product.checked_mul(str::from_utf8(digits).ok()?.parse::<usize>().ok()?.max(1))
    });
    product.map(drop).ok_or("its shape is too large")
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
