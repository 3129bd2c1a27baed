//! Typed reading of a message's fields.

use super::{Fault, Field, Value};

/// The fields of one message. Reading one marks it as known.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::caffe) struct Fields<'a> {
    fields: &'a [Field<'a>],
    /// Where the message's own name starts in the text.
    pub at: usize,
}

/// A type that a field can be read as.
pub(in crate::caffe) trait FromField<'a>: Sized {
    const EXPECTED: &'static str;

    fn from_field(field: &'a Field<'a>) -> Option<Self>;
}

impl<'a> Fields<'a> {
    pub fn new(fields: &'a [Field<'a>]) -> Self {
        Self { fields, at: 0 }
    }

    pub fn has(self, name: &str) -> bool {
        self.fields.iter().any(|field| field.name == name)
    }

    /// Every value of a repeated field.
    pub fn all<T: FromField<'a>>(self, name: &str) -> Result<Vec<T>, Fault> {
        self.named(name).map(read).collect()
    }

    /// The value of an optional field.
    pub fn get<T: FromField<'a>>(self, name: &str) -> Result<Option<T>, Fault> {
        self.single(name)?.map(read).transpose()
    }

    pub fn or<T: FromField<'a>>(self, name: &str, default: T) -> Result<T, Fault> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    pub fn required<T: FromField<'a>>(self, name: &str) -> Result<T, Fault> {
        self.get(name)?.ok_or_else(|| format!("`{name}` is missing").into())
    }

    /// A count or a size, where zero makes no sense. With no default, it is required.
    pub fn positive(self, name: &str, default: Option<usize>) -> Result<usize, Fault> {
        match self.get(name)?.or(default) {
            None => Err(format!("`{name}` is missing").into()),
            Some(0) => Err(format!("`{name}` must be at least 1").into()),
            Some(value) => Ok(value),
        }
    }

    /// A nested message. An absent one has no fields, so each takes its default.
    pub fn message(self, name: &str) -> Result<Self, Fault> {
        self.or(name, Self { fields: &[], at: self.at })
    }

    /// An enum's value, given by name or by number: `values` starts at number `first`.
    pub fn choice(
        self,
        name: &str,
        first: i64,
        values: &[&'static str],
    ) -> Result<Option<&'static str>, Fault> {
        let Some(field) = self.single(name)? else { return Ok(None) };
        let found = match &field.value {
            Value::Word(word) => (first..)
                .zip(values)
                .find(|&(number, value)| value == word || integer(word) == Some(number)),
            _ => None,
        };
        let expected = || mismatch(field, &format!("one of {}", values.join(", ")));
        found.map(|(_, &value)| Some(value)).ok_or_else(expected)
    }

    /// A field as it is written, whether quoted or bare.
    pub fn spelling(self, name: &str) -> Result<Option<&'a str>, Fault> {
        let spell = |field: &'a Field<'a>| match &field.value {
            Value::Word(word) => Ok(*word),
            Value::Quoted(text) => Ok(&**text),
            Value::Message(_) => Err(mismatch(field, "a name")),
        };
        self.single(name)?.map(spell).transpose()
    }

    /// Accepts fields, and whatever is in them, as having no bearing on the result.
    pub fn ignore(self, names: &[&str]) {
        self.ignore_if(|name| names.contains(&name));
    }

    pub fn ignore_if(self, harmless: impl Fn(&str) -> bool) {
        self.fields.iter().filter(|field| harmless(field.name)).for_each(mark_all);
    }

    /// Like `ignore_if`, but what is unknown inside a message that was read stays so.
    pub fn ignore_unread_if(self, harmless: impl Fn(&str) -> bool) {
        let unread = self.fields.iter().filter(|field| !field.read.get());
        unread.filter(|field| harmless(field.name)).for_each(mark_all);
    }

    /// Refuses the first field, at any depth, that nothing has read.
    pub fn refuse_unread(self) -> Result<(), Fault> {
        unread(self.fields).map_or(Ok(()), |(at, path)| {
            Err(Fault::at(at, format!("unknown field `{path}`, which could change the result")))
        })
    }

    /// Like `refuse_unread`, but not looking into the nested messages.
    pub fn refuse_unread_here(self) -> Result<(), Fault> {
        let first = self.fields.iter().find(|field| !field.read.get());
        Self::new(first.map_or(&[], std::slice::from_ref)).refuse_unread()
    }

    fn named(self, name: &str) -> impl Iterator<Item = &'a Field<'a>> {
        self.fields.iter().filter(move |field| field.name == name).inspect(|f| f.read.set(true))
    }

    fn single(self, name: &str) -> Result<Option<&'a Field<'a>>, Fault> {
        let mut fields = self.named(name);
        let first = fields.next();
        match fields.next() {
            Some(second) => Err(Fault::at(second.at, format!("`{name}` may be given only once"))),
            None => Ok(first),
        }
    }
}

fn mark_all(field: &Field<'_>) {
    field.read.set(true);
    if let Value::Message(fields) = &field.value {
        fields.iter().for_each(mark_all);
    }
}

fn unread(fields: &[Field<'_>]) -> Option<(usize, String)> {
    fields.iter().find_map(|field| match &field.value {
        _ if !field.read.get() => Some((field.at, field.name.to_owned())),
        Value::Message(inner) => {
            unread(inner).map(|(at, path)| (at, format!("{}.{path}", field.name)))
        }
        _ => None,
    })
}

fn read<'a, T: FromField<'a>>(field: &'a Field<'a>) -> Result<T, Fault> {
    T::from_field(field).ok_or_else(|| mismatch(field, T::EXPECTED))
}

fn mismatch(field: &Field<'_>, expected: &str) -> Fault {
    let found = match &field.value {
        Value::Word(word) => format!("`{word:.40}`"),
        Value::Quoted(text) => format!("the string {:?}", format!("{text:.40}")),
        Value::Message(_) => "a message in braces".into(),
    };
    Fault::at(field.at, format!("`{}` must be {expected}, not {found}", field.name))
}

fn word<'a>(field: &Field<'a>) -> Option<&'a str> {
    if let Value::Word(word) = field.value { Some(word) } else { None }
}

/// Splits off a sign, which may stand apart from its number.
fn signed(word: &str) -> Option<(bool, &str)> {
    let (negative, digits) = match word.strip_prefix('-') {
        Some(digits) => (true, digits.trim_start()),
        None => (false, word.strip_prefix('+').unwrap_or(word)),
    };
    (!digits.starts_with(['+', '-'])).then_some((negative, digits))
}

/// Decimal, hexadecimal or, after a leading zero, octal, as in C.
fn integer(word: &str) -> Option<i64> {
    let (negative, digits) = signed(word)?;
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &digits[2..]),
        [b'0', _, ..] => (8, &digits[1..]),
        _ => (10, digits),
    };
    let value = i64::from_str_radix(digits, radix).ok().filter(|_| !digits.contains(['+', '-']))?;
    Some(if negative { -value } else { value })
}

impl FromField<'_> for i64 {
    const EXPECTED: &'static str = "a whole number within ±2147483647";

    fn from_field(field: &Field<'_>) -> Option<Self> {
        integer(word(field)?).filter(|value| value.abs() <= i32::MAX.into())
    }
}

impl FromField<'_> for usize {
    const EXPECTED: &'static str = "a whole number from 0 to the limit of 2147483647";

    fn from_field(field: &Field<'_>) -> Option<Self> {
        i64::from_field(field)?.try_into().ok()
    }
}

impl FromField<'_> for f32 {
    const EXPECTED: &'static str = "a number";

    fn from_field(field: &Field<'_>) -> Option<Self> {
        let (negative, digits) = signed(word(field)?)?;
        let suffixed = || digits.strip_suffix(['f', 'F'])?.parse().ok();
        let value: f32 = digits.parse().ok().or_else(suffixed)?;
        (!value.is_nan()).then_some(if negative { -value } else { value })
    }
}

impl FromField<'_> for bool {
    const EXPECTED: &'static str = "true or false";

    fn from_field(field: &Field<'_>) -> Option<Self> {
        match word(field)? {
            "true" | "True" | "TRUE" | "t" | "1" => Some(true),
            "false" | "False" | "FALSE" | "f" | "0" => Some(false),
            _ => None,
        }
    }
}

impl<'a> FromField<'a> for &'a str {
    const EXPECTED: &'static str = "a string in quotes";

    fn from_field(field: &'a Field<'a>) -> Option<Self> {
        if let Value::Quoted(text) = &field.value { Some(text) } else { None }
    }
}

impl<'a> FromField<'a> for Fields<'a> {
    const EXPECTED: &'static str = "a message in braces";

    fn from_field(field: &'a Field<'a>) -> Option<Self> {
        let Value::Message(fields) = &field.value else { return None };
        Some(Self { fields, at: field.at })
    }
}
