//! Telling that a video file is cut short. A demuxer would end early, as if that were all.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::Checked;

const TS_PACKET: u64 = 188;

/// Refuses a file that is missing, empty, or ends within a part of its container.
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
        [0x1a, 0x45, 0xdf, 0xa3, ..] => elements_end(file, length),
        [b'F', b'L', b'V', ..] => tags_end(file, length),
        _ if (0..4).all(|packet| read(file, packet * TS_PACKET) == Some([0x47])) => {
            Some(length.next_multiple_of(TS_PACKET))
        }
        [_, _, _, _, b'f', b't', b'y', b'p'] => boxes_end(file, length),
        _ => None,
    }
}

/// The end of Matroska's segment. One that was written as a stream has no size, so its last element's
/// end stands for it.
fn elements_end(file: &File, length: u64) -> Option<u64> {
    const SEGMENT: [u8; 4] = [0x18, 0x53, 0x80, 0x67];
    let mut start = 0;
    loop {
        let id = read::<4>(file, start)?;
        start += u64::from(Some(id[0].leading_zeros() + 1).filter(|&bytes| bytes <= 4)?);
        let size = u64::from_be_bytes(read(file, start)?);
        let bytes = Some(size.leading_zeros() + 1).filter(|&bytes| bytes <= 8)?;
        let unknown = (1 << (7 * bytes)) - 1;
        let size = Some(size >> (64 - 8 * bytes) & unknown).filter(|&size| size != unknown);
        start += u64::from(bytes) + size.unwrap_or(0);
        if start >= length || id == SEGMENT && size.is_some() {
            return Some(start);
        }
    }
}

/// The end of FLV's last tag. Each has a header of 11 bytes, and its length after it.
fn tags_end(file: &File, length: u64) -> Option<u64> {
    let mut start = u64::from(u32::from_be_bytes(read(file, 5)?)) + 4;
    while start < length {
        let [_, a, b, c] = read(file, start)?;
        start += 11 + u64::from(u32::from_be_bytes([0, a, b, c])) + 4;
    }
    Some(start)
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
