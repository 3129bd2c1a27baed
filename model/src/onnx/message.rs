//! Protobuf messages that must survive a round trip.
//!
//! prost's derived messages drop the fields that they do not know and encode only into memory.
//! These keep every such field, and hand weights to a writer straight from where they lie.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use prost::encoding::{encode_varint, encoded_len_varint};

use crate::wire::{self, Wire, WireError, varint};

/// Each level of subgraph takes three. Protobuf's own readers stop at the same depth.
const MAX_DEPTH: u32 = 100;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("it ends in the middle of a field, so it is probably truncated")]
    Truncated,
    #[error("its messages nest more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("it holds a name that is not UTF-8")]
    NotText,
    #[error("it is damaged, or is some other kind of file")]
    Invalid,
}

/// One field's value, not yet interpreted.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Raw {
    Varint(u64),
    Fixed64(Bytes),
    Delimited(Bytes),
    Fixed32(Bytes),
}

impl From<WireError> for Malformed {
    fn from(error: WireError) -> Self {
        match error {
            WireError::Truncated { .. } => Malformed::Truncated,
            WireError::Malformed => Malformed::Invalid,
        }
    }
}

impl Raw {
    /// `value` lies in `message`, whose memory the result shares.
    fn of(value: Wire, message: &Bytes) -> Self {
        match value {
            Wire::Varint(number) => Raw::Varint(number),
            Wire::Fixed64(bytes) => Raw::Fixed64(message.slice_ref(bytes)),
            Wire::Delimited(bytes) => Raw::Delimited(message.slice_ref(bytes)),
            Wire::Fixed32(bytes) => Raw::Fixed32(message.slice_ref(bytes)),
        }
    }
}

/// Where a message goes: to a writer, or only into a count of its bytes.
pub(crate) struct Sink<'a> {
    writer: Option<&'a mut dyn Write>,
    count: u64,
}

impl Sink<'_> {
    fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.count += bytes.len() as u64;
        self.writer.as_mut().map_or(Ok(()), |writer| writer.write_all(bytes))
    }

    fn varint(&mut self, value: u64) -> io::Result<()> {
        let mut buffer = [0; 10];
        encode_varint(value, &mut buffer.as_mut_slice());
        self.bytes(&buffer[..encoded_len_varint(value)])
    }

    /// A field's key, and the number that follows it: its value or its length.
    fn header(&mut self, tag: u32, wire_type: u64, number: Option<u64>) -> io::Result<()> {
        self.varint(u64::from(tag) << 3 | wire_type)?;
        number.map_or(Ok(()), |number| self.varint(number))
    }

    fn delimited(&mut self, tag: u32, bytes: &[u8]) -> io::Result<()> {
        self.header(tag, 2, Some(bytes.len() as u64))?;
        self.bytes(bytes)
    }

    fn fixed(&mut self, tag: u32, bytes: &[u8]) -> io::Result<()> {
        self.header(tag, if bytes.len() == 4 { 5 } else { 1 }, None)?;
        self.bytes(bytes)
    }

    fn raw(&mut self, tag: u32, raw: &Raw) -> io::Result<()> {
        match raw {
            Raw::Varint(value) => self.header(tag, 0, Some(*value)),
            Raw::Delimited(bytes) => self.delimited(tag, bytes),
            Raw::Fixed32(bytes) | Raw::Fixed64(bytes) => self.fixed(tag, bytes),
        }
    }
}

/// What a message holds beyond the fields that its struct names.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rest {
    /// The other fields, in order of tag.
    fields: Vec<(u32, Raw)>,
    /// A bit for each named field that the file spelled out, though it may be empty or zero.
    present: u32,
}

impl Rest {
    /// Writes the kept fields from `*next` up to `tag`, and then `field`.
    pub(crate) fn write_through(
        &self,
        next: &mut usize,
        tag: u32,
        field: &impl Field,
        sink: &mut Sink,
    ) -> io::Result<()> {
        while let Some((kept, raw)) = self.fields.get(*next).filter(|(kept, _)| *kept < tag) {
            sink.raw(*kept, raw)?;
            *next += 1;
        }
        let present = self.present & 1_u32.checked_shl(tag).unwrap_or(0) != 0;
        if present || !field.is_default() { field.write(tag, sink) } else { Ok(()) }
    }
}

pub(crate) trait Message: Default + PartialEq {
    /// Merges one field, or gives it back if the struct does not name it.
    fn merge_field(&mut self, tag: u32, raw: Raw, depth: u32) -> Result<Option<Raw>, Malformed>;
    fn write_fields(&self, sink: &mut Sink) -> io::Result<()>;
    fn rest(&mut self) -> &mut Rest;

    fn decode(input: Bytes) -> Result<Self, Malformed> {
        let mut message = Self::default();
        message.merge(Raw::Delimited(input), 0)?;
        Ok(message)
    }

    fn encode(&self, writer: &mut dyn Write) -> io::Result<()> {
        self.write_fields(&mut Sink { writer: Some(writer), count: 0 })
    }

    fn encoded_len(&self) -> u64 {
        let mut sink = Sink { writer: None, count: 0 };
        // Only a writer can fail.
        let _ = self.write_fields(&mut sink);
        sink.count
    }
}

pub(crate) trait Field: Default {
    fn merge(&mut self, raw: Raw, depth: u32) -> Result<(), Malformed>;
    fn write(&self, tag: u32, sink: &mut Sink) -> io::Result<()>;

    /// Whether leaving the field out means the same.
    fn is_default(&self) -> bool {
        false
    }

    /// Adds one occurrence of a repeated field.
    fn push(list: &mut Vec<Self>, raw: Raw, depth: u32) -> Result<(), Malformed> {
        let mut item = Self::default();
        item.merge(raw, depth)?;
        list.push(item);
        Ok(())
    }
}

impl<M: Message> Field for M {
    fn merge(&mut self, raw: Raw, depth: u32) -> Result<(), Malformed> {
        let Raw::Delimited(input) = raw else { return Err(Malformed::Invalid) };
        if depth > MAX_DEPTH {
            return Err(Malformed::TooDeep);
        }
        for field in wire::fields(&input) {
            let (tag, raw) = field.map(|(tag, value)| (tag, Raw::of(value, &input)))?;
            // A field that arrived whole and still runs short inside is damaged, not cut off.
            let unknown = self.merge_field(tag, raw, depth + 1).map_err(|error| match error {
                Malformed::Truncated => Malformed::Invalid,
                other => other,
            })?;
            match unknown {
                Some(raw) => self.rest().fields.push((tag, raw)),
                None => self.rest().present |= 1 << tag,
            }
        }
        self.rest().fields.sort_by_key(|(tag, _)| *tag);
        Ok(())
    }

    fn write(&self, tag: u32, sink: &mut Sink) -> io::Result<()> {
        let length = self.encoded_len();
        sink.header(tag, 2, Some(length))?;
        if sink.writer.is_some() {
            return self.write_fields(sink);
        }
        // Counting it a second time would double the work at each level.
        sink.count += length;
        Ok(())
    }

    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Field for i64 {
    fn merge(&mut self, raw: Raw, _: u32) -> Result<(), Malformed> {
        let Raw::Varint(value) = raw else { return Err(Malformed::Invalid) };
        *self = value as i64;
        Ok(())
    }

    fn write(&self, tag: u32, sink: &mut Sink) -> io::Result<()> {
        sink.header(tag, 0, Some(*self as u64))
    }

    fn is_default(&self) -> bool {
        *self == 0
    }

    fn push(list: &mut Vec<Self>, raw: Raw, _: u32) -> Result<(), Malformed> {
        match raw {
            Raw::Varint(value) => list.push(value as i64),
            Raw::Delimited(packed) => {
                let mut packed = &packed[..];
                while !packed.is_empty() {
                    list.push(varint(&mut packed)? as i64);
                }
            }
            _ => return Err(Malformed::Invalid),
        }
        Ok(())
    }
}

impl Field for f32 {
    fn merge(&mut self, raw: Raw, _: u32) -> Result<(), Malformed> {
        let Raw::Fixed32(mut bytes) = raw else { return Err(Malformed::Invalid) };
        *self = bytes.get_f32_le();
        Ok(())
    }

    fn write(&self, tag: u32, sink: &mut Sink) -> io::Result<()> {
        sink.fixed(tag, &self.to_le_bytes())
    }

    fn push(list: &mut Vec<Self>, raw: Raw, _: u32) -> Result<(), Malformed> {
        let (Raw::Fixed32(bytes) | Raw::Delimited(bytes)) = raw else {
            return Err(Malformed::Invalid);
        };
        let (values, []) = bytes.as_chunks() else { return Err(Malformed::Invalid) };
        list.extend(values.iter().copied().map(f32::from_le_bytes));
        Ok(())
    }
}

impl Field for Bytes {
    fn merge(&mut self, raw: Raw, _: u32) -> Result<(), Malformed> {
        let Raw::Delimited(bytes) = raw else { return Err(Malformed::Invalid) };
        *self = bytes;
        Ok(())
    }

    fn write(&self, tag: u32, sink: &mut Sink) -> io::Result<()> {
        sink.delimited(tag, self)
    }
}

impl Field for String {
    fn merge(&mut self, raw: Raw, _: u32) -> Result<(), Malformed> {
        let Raw::Delimited(bytes) = raw else { return Err(Malformed::Invalid) };
        str::from_utf8(&bytes).map_err(|_| Malformed::NotText)?.clone_into(self);
        Ok(())
    }

    fn write(&self, tag: u32, sink: &mut Sink) -> io::Result<()> {
        sink.delimited(tag, self.as_bytes())
    }

    fn is_default(&self) -> bool {
        self.is_empty()
    }
}

impl<T: Field> Field for Option<T> {
    fn merge(&mut self, raw: Raw, depth: u32) -> Result<(), Malformed> {
        self.get_or_insert_default().merge(raw, depth)
    }

    fn write(&self, tag: u32, sink: &mut Sink) -> io::Result<()> {
        self.as_ref().map_or(Ok(()), |value| value.write(tag, sink))
    }
}

impl<T: Field> Field for Vec<T> {
    fn merge(&mut self, raw: Raw, depth: u32) -> Result<(), Malformed> {
        T::push(self, raw, depth)
    }

    fn write(&self, tag: u32, sink: &mut Sink) -> io::Result<()> {
        self.iter().try_for_each(|item| item.write(tag, sink))
    }
}

/// Keeps a message that is seldom present from widening its parent.
impl<M: Message> Message for Box<M> {
    fn merge_field(&mut self, tag: u32, raw: Raw, depth: u32) -> Result<Option<Raw>, Malformed> {
        M::merge_field(self, tag, raw, depth)
    }

    fn write_fields(&self, sink: &mut Sink) -> io::Result<()> {
        M::write_fields(self, sink)
    }

    fn rest(&mut self) -> &mut Rest {
        M::rest(self)
    }
}

/// A list of numbers left in its packed encoding, because it may be a large weight.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Packed(pub(crate) Bytes);

impl Field for Packed {
    fn merge(&mut self, raw: Raw, _: u32) -> Result<(), Malformed> {
        // This takes the buffer over, and so appends in linear time, once it is our own.
        let mut list = Vec::from(std::mem::take(&mut self.0));
        match raw {
            Raw::Delimited(bytes) if list.is_empty() => {
                self.0 = bytes;
                return Ok(());
            }
            Raw::Varint(value) => encode_varint(value, &mut list),
            Raw::Delimited(bytes) | Raw::Fixed32(bytes) | Raw::Fixed64(bytes) => {
                list.extend_from_slice(&bytes);
            }
        }
        self.0 = list.into();
        Ok(())
    }

    fn write(&self, tag: u32, sink: &mut Sink) -> io::Result<()> {
        if self.0.is_empty() { Ok(()) } else { sink.delimited(tag, &self.0) }
    }
}

/// Defines messages. Fields are listed in order of tag, and tags are under 32.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($tag:literal $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub(crate) struct $name {
            $(pub(crate) $field: $type,)*
            pub(crate) rest: Rest,
        }

        impl Message for $name {
            fn merge_field(&mut self, tag: u32, raw: Raw, depth: u32) -> Result<Option<Raw>, Malformed> {
                match tag {
                    $($tag => self.$field.merge(raw, depth).map(|()| None),)*
                    _ => Ok(Some(raw)),
                }
            }

            fn write_fields(&self, sink: &mut Sink) -> std::io::Result<()> {
                let mut next = 0;
                $(self.rest.write_through(&mut next, $tag, &self.$field, sink)?;)*
                self.rest.write_through(&mut next, u32::MAX, &None::<i64>, sink)
            }

            fn rest(&mut self) -> &mut Rest {
                &mut self.rest
            }
        }
    )*};
}
pub(crate) use messages;
