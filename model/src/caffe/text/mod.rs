//! Protocol buffers' text format, read without a schema.
//!
//! Every fork of Caffe has its own schema, and a custom layer's fields are in none that we could
//! know, so the libraries, which all need one, do not serve. Fields get their type when read.

mod fields;
mod lexer;

use std::borrow::Cow;
use std::cell::Cell;

pub(super) use fields::{Fields, FromField};
use lexer::{Lexer, Token};

use super::Fault;
use crate::import::limits::MAX_NESTING;

/// One `name: value`. A list in brackets becomes one of these for each element.
#[derive(Debug)]
pub(super) struct Field<'a> {
    name: &'a str,
    /// Where the name starts in the text.
    at: usize,
    value: Value<'a>,
    /// A field that nothing reads is unknown, and might have changed the result.
    read: Cell<bool>,
}

#[derive(Debug)]
enum Value<'a> {
    Word(&'a str),
    Quoted(Cow<'a, str>),
    Message(Vec<Field<'a>>),
}

/// Parses a whole file.
pub(super) fn parse(text: &str) -> Result<Vec<Field<'_>>, Fault> {
    let mut lexer = Lexer::new(text);
    let (at, token) = lexer.next()?;
    Parser { lexer, at, token }.fields(None, 0)
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    at: usize,
    token: Token<'a>,
}

/// The bracket that a message waits for, and the field that opened it.
struct Open<'a> {
    closer: char,
    name: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Result<Token<'a>, Fault> {
        let (at, token) = self.lexer.next()?;
        self.at = at;
        Ok(std::mem::replace(&mut self.token, token))
    }

    fn eat(&mut self, mark: char) -> Result<bool, Fault> {
        let found = self.token == Token::Mark(mark);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn expected(&self, what: &str) -> Fault {
        Fault::at(self.at, format!("expected {what}, found {}", self.token.describe()))
    }

    fn fields(&mut self, open: Option<Open<'a>>, depth: usize) -> Result<Vec<Field<'a>>, Fault> {
        let mut fields = Vec::new();
        loop {
            match (&self.token, &open) {
                (Token::End, None) => return Ok(fields),
                (Token::End, Some(Open { closer, name, at })) => {
                    let message =
                        format!("this `{name}` has no closing `{closer}`; is the file truncated?");
                    return Err(Fault::at(*at, message));
                }
                (Token::Mark(mark), Some(open)) if *mark == open.closer => {
                    self.advance()?;
                    return Ok(fields);
                }
                (&Token::Word(name), _) if is_name(name) => self.field(name, depth, &mut fields)?,
                (_, None) => return Err(self.expected("a field's name")),
                (_, Some(open)) => {
                    return Err(self.expected(&format!("a field's name or `{}`", open.closer)));
                }
            }
        }
    }

    fn field(
        &mut self,
        name: &'a str,
        depth: usize,
        out: &mut Vec<Field<'a>>,
    ) -> Result<(), Fault> {
        let at = self.at;
        self.advance()?;
        let colon = self.eat(':')?;
        let list = self.eat('[')?;
        while !(list && self.eat(']')?) {
            let value = self.value(name, at, colon, depth)?;
            out.push(Field { name, at, value, read: Cell::new(false) });
            if !list {
                break;
            }
            if !self.eat(',')? && self.token != Token::Mark(']') {
                return Err(self.expected("`,` or `]`"));
            }
        }
        if !self.eat(',')? {
            self.eat(';')?;
        }
        Ok(())
    }

    fn value(
        &mut self,
        name: &'a str,
        at: usize,
        colon: bool,
        depth: usize,
    ) -> Result<Value<'a>, Fault> {
        if let Token::Mark(opener @ ('{' | '<')) = self.token {
            if depth == MAX_NESTING {
                let message = format!("messages nest deeper than the limit of {MAX_NESTING}");
                return Err(Fault::at(self.at, message));
            }
            self.advance()?;
            let open = Open { closer: if opener == '{' { '}' } else { '>' }, name, at };
            return self.fields(Some(open), depth + 1).map(Value::Message);
        }
        if !colon {
            return Err(self.expected(&format!("`:` or `{{` after `{name:.40}`")));
        }
        let value = match &mut self.token {
            Token::Word(word) => Value::Word(word),
            Token::Quoted(text) => Value::Quoted(std::mem::take(text)),
            _ => return Err(self.expected(&format!("a value for `{name:.40}`"))),
        };
        self.advance()?;
        Ok(value)
    }
}

fn is_name(word: &str) -> bool {
    !word.starts_with(|c: char| c.is_ascii_digit())
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
