//! Text as editors and shells save it.

use std::borrow::Cow;

/// Decodes UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    match bytes {
        [0xEF, 0xBB, 0xBF, rest @ ..] => narrow(rest),
        [0xFF, 0xFE, 0, 0, rest @ ..] => utf32(rest, u32::from_le_bytes),
        [0, 0, 0xFE, 0xFF, rest @ ..] => utf32(rest, u32::from_be_bytes),
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ if mostly_zero(bytes, 1) => utf16(bytes, u16::from_le_bytes),
        _ if mostly_zero(bytes, 0) => utf16(bytes, u16::from_be_bytes),
        _ => narrow(bytes),
    }
}

/// Decodes UTF-8, and any other byte as Latin-1. Unlike a replacement character, that keeps two
/// names in a legacy encoding apart, and equal to the same bytes in a binary file.
pub(crate) fn narrow(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|&byte| char::from(byte)));
    }
    Cow::Owned(text)
}

/// Whether the file starts like ASCII in UTF-16, with the zero at this place of each pair.
fn mostly_zero(bytes: &[u8], place: usize) -> bool {
    let pairs = bytes[..bytes.len().min(1024)].as_chunks::<2>().0;
    let ascii = pairs.iter().filter(|pair| pair[place] == 0 && pair[1 - place] != 0).count();
    pairs.len() >= 4 && ascii * 2 > pairs.len()
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Cow<'static, str> {
    let units = bytes.as_chunks().0.iter().map(|&pair| unit(pair));
    char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Cow<'static, str> {
    let units = bytes.as_chunks().0.iter().map(|&quad| unit(quad));
    units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}
