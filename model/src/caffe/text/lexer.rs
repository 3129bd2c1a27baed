//! The tokens of protocol buffers' text format.

use std::borrow::Cow;

use super::Fault;
use crate::import::encoding;

#[derive(Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A name, a number or an enum's value: which of them, only the reader of the field knows.
    Word(&'a str),
    Quoted(Cow<'a, str>),
    Mark(char),
    End,
}

impl Token<'_> {
    pub(super) fn describe(&self) -> String {
        match self {
            Token::Word(word) => format!("`{word:.40}`"),
            Token::Quoted(_) => "a string".into(),
            Token::Mark(mark) => format!("`{mark}`"),
            Token::End => "the end of the file; is it truncated?".into(),
        }
    }
}

pub(super) struct Lexer<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text: text.trim_end_matches(['\0', '\x1a']), at: 0 }
    }

    /// The next token, and the offset where it starts.
    pub(super) fn next(&mut self) -> Result<(usize, Token<'a>), Fault> {
        self.skip_blanks();
        let start = self.at;
        let rest = self.rest();
        let token = match rest.chars().next() {
            None => Token::End,
            Some(mark @ ('{' | '}' | '<' | '>' | '[' | ']' | ':' | ',' | ';')) => {
                self.at += 1;
                Token::Mark(mark)
            }
            Some('"' | '\'') => Token::Quoted(self.adjacent_strings()?),
            Some(c) if is_word(c) => {
                // A sign may stand apart from its number.
                let digits = rest.strip_prefix('-').map_or(rest, str::trim_start);
                let after = digits.trim_start_matches(is_word);
                self.at += rest.len() - after.len();
                Token::Word(&self.text[start..self.at])
            }
            Some(c) => {
                let hint = match c {
                    '“' | '”' | '‘' | '’' => "; strings need straight quotes",
                    '/' => "; comments start with #",
                    '=' => "; a value follows a colon",
                    _ => "",
                };
                return Err(Fault::at(start, format!("unexpected character {c:?}{hint}")));
            }
        };
        Ok((start, token))
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn skip_blanks(&mut self) {
        // Text pasted from a web page, or joined from several files, holds the invisible two.
        let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
        let mut rest = self.rest().trim_start_matches(is_blank);
        while rest.starts_with('#') {
            let end = rest.find(['\n', '\r']).unwrap_or(rest.len());
            rest = rest[end..].trim_start_matches(is_blank);
        }
        self.at = self.text.len() - rest.len();
    }

    /// As in C, strings that follow each other are one.
    fn adjacent_strings(&mut self) -> Result<Cow<'a, str>, Fault> {
        let mut text = self.string()?;
        self.skip_blanks();
        while self.rest().starts_with(['"', '\'']) {
            text.to_mut().push_str(&self.string()?);
            self.skip_blanks();
        }
        Ok(text)
    }

    fn string(&mut self) -> Result<Cow<'a, str>, Fault> {
        let start = self.at;
        let bytes = self.text.as_bytes();
        let mut end = start + 1;
        loop {
            match bytes.get(end) {
                Some(&byte) if byte == bytes[start] => break,
                Some(b'\\') => end += 2,
                Some(b'\n' | b'\r') => {
                    return Err(Fault::at(start, "this string does not end on its line"));
                }
                Some(_) => end += 1,
                None => {
                    return Err(Fault::at(start, "the file ends in this string; is it truncated?"));
                }
            }
        }
        self.at = end + 1;
        let body = &self.text[start + 1..end];
        Ok(if body.contains('\\') { Cow::Owned(unescape(body)) } else { Cow::Borrowed(body) })
    }
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '+' | '-')
}

/// Resolves C's escapes. An unknown one stays as written: it is most often a Windows path.
fn unescape(body: &str) -> String {
    let mut bytes = Vec::with_capacity(body.len());
    let mut rest = body;
    while let Some((before, after)) = rest.split_once('\\') {
        bytes.extend_from_slice(before.as_bytes());
        let number = |skip: usize, radix: u32, most: usize| {
            let digits = &after[skip..];
            let length = digits.chars().take(most).take_while(|c| c.is_digit(radix)).count();
            u32::from_str_radix(&digits[..length], radix).ok().map(|value| (value, skip + length))
        };
        let first = after.bytes().next().unwrap_or_default();
        let escape = match first {
            b'0'..=b'7' => number(0, 8, 3),
            b'x' => number(1, 16, 2),
            b'u' => number(1, 16, 4),
            b'U' => number(1, 16, 8),
            b'\\' | b'"' | b'\'' | b'?' => Some((first.into(), 1)),
            _ => (7..).zip(b"abtnvfr").find(|&(_, &c)| c == first).map(|(code, _)| (code, 1)),
        };
        let (value, length) = escape.unwrap_or((b'\\'.into(), 0));
        if matches!(first, b'u' | b'U') {
            let c = char::from_u32(value).unwrap_or(char::REPLACEMENT_CHARACTER);
            bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
        } else {
            bytes.push(value.to_le_bytes()[0]);
        }
        rest = &after[length..];
    }
    bytes.extend_from_slice(rest.as_bytes());
    encoding::narrow(&bytes).into_owned()
}
