//! What a plan holds for a Rust plugin: a header, and then chunks that each start with their length.
//! The first two are the numbers of inputs and outputs, and each field is a name, a type and data.

use nvinfer_model::Tensor;

use super::{Failure, FieldType, Fields};

/// The last byte is the format's version.
const HEADER: &[u8] = b"nvinfer\x01";

pub(super) fn write(counts: [usize; 2], fields: &Fields) -> Vec<u8> {
    let mut bytes = HEADER.to_vec();
    let mut chunk = |part: &[u8]| {
        bytes.extend((part.len() as u64).to_le_bytes());
        bytes.extend(part);
    };
    counts.iter().for_each(|&count| chunk(&(count as u64).to_le_bytes()));
    for field in &fields.0 {
        chunk(field.name.as_bytes());
        chunk(field.field_type.to_string().as_bytes());
        chunk(field.data.as_bytes());
    }
    bytes
}

pub(super) fn read(bytes: &[u8]) -> Result<([usize; 2], Fields), Failure> {
    match bytes.strip_prefix(HEADER) {
        Some(chunks) => Ok(read_chunks(chunks).ok_or("its data in the plan is damaged")?),
        None if bytes.len() >= HEADER.len() && bytes.starts_with(&HEADER[..HEADER.len() - 1]) => {
            Err("its data in the plan is from a newer nvinfer".into())
        }
        None => Err("its data in the plan is from another plugin of the same name".into()),
    }
}

fn read_chunks(mut rest: &[u8]) -> Option<([usize; 2], Fields)> {
    let mut count = || number(chunk(&mut rest)?);
    let (counts, mut fields) = ([count()?, count()?], Fields::new());
    while !rest.is_empty() {
        let name = str::from_utf8(chunk(&mut rest)?).ok()?;
        let field_type = match str::from_utf8(chunk(&mut rest)?).ok()? {
            "text" => FieldType::Text,
            numbers => FieldType::Numbers(numbers.parse().ok()?),
        };
        let (data, element) = (chunk(&mut rest)?, field_type.element());
        let data = Tensor::from_bytes(element, [data.len() / element.size()?], data).ok()?;
        fields = fields.set(name, field_type, data);
    }
    Some((counts, fields))
}

fn chunk<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = number(rest.split_off(..8)?)?;
    rest.split_off(..length)
}

fn number(bytes: &[u8]) -> Option<usize> {
    u64::from_le_bytes(bytes.try_into().ok()?).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_stays_as_it_is() {
        let chunks: [&[u8]; 5] =
            [b"\x02\0\0\0\0\0\0\0", b"\x01\0\0\0\0\0\0\0", b"k", b"i16", b"\x03\x01"];
        let chunks =
            chunks.map(|chunk| [&[chunk.len() as u8, 0, 0, 0, 0, 0, 0, 0], chunk].concat());
        let expected = [b"nvinfer\x01".to_vec(), chunks.concat()].concat();
        assert_eq!(write([2, 1], &Fields::new().with("k", 259_i16)), expected);
    }

    #[test]
    fn fields_come_back_and_damage_is_refused() {
        let fields = Fields::new().with_all::<f32>("none", &[]).with_text("mode", "é");
        let fields = fields.with_all("taps", &[0.5_f64, -2.0]);
        let mut bytes = write([3, 2], &fields);
        assert_eq!(read(&bytes).unwrap(), ([3, 2], fields.clone()));
        for end in 0..bytes.len() {
            assert!(read(&bytes[..end]).ok().is_none_or(|(_, fewer)| fewer.0.len() < 3));
        }
        assert!(read(&bytes[..bytes.len() - 1]).unwrap_err().to_string().contains("damaged"));
        bytes[7] = 2;
        assert!(read(&bytes).unwrap_err().to_string().contains("newer"));
        assert!(read(b"something else").unwrap_err().to_string().contains("another plugin"));
    }
}
