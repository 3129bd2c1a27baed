//! Telling that a video file is cut short. A demuxer would end early, as if that were all.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::Checked;

/// Refuses a file that is missing, empty, or shorter than its MP4, Matroska or AVI header says.
pub fn check(path: &Path) -> Checked<()> {
    let found = path.metadata().map_err(|error| error.to_string())?;
    if found.is_dir() {
        return Err("it is a folder".to_owned());
    } else if !found.is_file() {
        return Ok(());
    }
    let (file, length) = (File::open(path).map_err(|error| error.to_string())?, found.len());
    match stated_length(&file, length) {
        _ if length == 0 => Err("it is empty".to_owned()),
        Some(stated) if stated > length => {
            Err(format!("it is cut short: it has {length} of at least {stated} bytes"))
        }
        _ => Ok(()),
    }
}

fn read<const N: usize>(file: &File, at: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
}

fn stated_length(file: &File, length: u64) -> Option<u64> {
    match read::<8>(file, 0)? {
        [b'R', b'I', b'F', b'F', size @ ..] => Some(u32::from_le_bytes(size))
            .filter(|&size| size != u32::MAX)
            .map(|size| 8 + u64::from(size)),
        [0x1a, 0x45, 0xdf, 0xa3, ..] => element_end(file, element_end(file, 0)?),
        [_, _, _, _, b'f', b't', b'y', b'p'] => boxes_end(file, length),
        _ => None,
    }
}

/// The end of Matroska's header or segment, unless that was written as a stream.
fn element_end(file: &File, start: u64) -> Option<u64> {
    let size = u64::from_be_bytes(read(file, start + 4)?);
    let bytes = Some(size.leading_zeros() + 1).filter(|&bytes| bytes <= 8)?;
    let unknown = (1 << (7 * bytes)) - 1;
    let size = Some(size >> (64 - 8 * bytes) & unknown).filter(|&size| size != unknown)?;
    Some(start + 4 + u64::from(bytes) + size)
}

/// The end of MP4's last box that holds video or its index. Phones append other data.
fn boxes_end(file: &File, length: u64) -> Option<u64> {
    let mut start = 0_u64;
    loop {
        let [a, b, c, d, kind @ ..] = read::<8>(file, start)?;
        let size = match u32::from_be_bytes([a, b, c, d]) {
            1 => u64::from_be_bytes(read(file, start + 8)?),
            size => size.into(),
        };
        start = start.checked_add(size).filter(|_| size >= 8)?;
        if start >= length {
            return [b"mdat", b"moov", b"moof"].contains(&&kind).then_some(start);
        }
    }
}
