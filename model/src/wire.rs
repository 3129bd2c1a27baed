//! Walks the fields of a binary protocol buffer without a schema and without copying.
//!
//! A derived `prost` message would copy packed floats one by one, could not tell a truncated file
//! from a damaged one, and would refuse names that are not UTF-8.

use prost::encoding::decode_varint;

/// A field's payload.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wire<'a> {
    Varint(u64),
    Fixed64(&'a [u8]),
    Delimited(&'a [u8]),
    Fixed32(&'a [u8]),
}

/// Why the walk stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WireError {
    /// The bytes end inside a field. `field` is its number, where that much was read.
    Truncated { field: Option<u32>, missing: u64 },
    /// The bytes are no protocol buffer.
    Malformed,
}

/// The numbered fields of one message. It ends after its first error.
pub(crate) fn fields(mut bytes: &[u8]) -> impl Iterator<Item = Result<(u32, Wire<'_>), WireError>> {
    std::iter::from_fn(move || {
        let field = (!bytes.is_empty()).then(|| next(&mut bytes))?;
        if field.is_err() {
            bytes = &[];
        }
        Some(field)
    })
}

pub(crate) fn varint(bytes: &mut &[u8]) -> Result<u64, WireError> {
    let cut = bytes.len() < 10 && bytes.iter().all(|byte| byte & 0x80 != 0);
    decode_varint(bytes).map_err(|_| {
        if cut { WireError::Truncated { field: None, missing: 1 } } else { WireError::Malformed }
    })
}

fn next<'a>(bytes: &mut &'a [u8]) -> Result<(u32, Wire<'a>), WireError> {
    let key = varint(bytes)?;
    let number = u32::try_from(key).ok().map(|key| key >> 3).filter(|&number| number > 0);
    let number = number.ok_or(WireError::Malformed)?;
    let (length, wrap): (u64, fn(&'a [u8]) -> Wire<'a>) = match key & 7 {
        0 => return Ok((number, Wire::Varint(varint(bytes)?))),
        1 => (8, Wire::Fixed64),
        2 => (varint(bytes)?, Wire::Delimited),
        5 => (4, Wire::Fixed32),
        _ => return Err(WireError::Malformed),
    };
    let split = usize::try_from(length).ok().and_then(|length| bytes.split_at_checked(length));
    let (payload, rest) = split.ok_or_else(|| WireError::Truncated {
        field: Some(number),
        missing: length - bytes.len() as u64,
    })?;
    *bytes = rest;
    Ok((number, wrap(payload)))
}
