//! A custom layer's view of its fields.

use super::Fault;
use super::text::Fields;

/// One message of a layer's definition, such as its `upsample_param`.
///
/// A field that the closure neither reads nor [ignores](Self::ignore) fails the import, since it
/// could have changed the result. Fillers and `engine` are ignored already.
#[derive(Clone, Copy, Debug)]
pub struct Parameters<'a>(pub(super) Fields<'a>);

impl<'a> Parameters<'a> {
    /// A whole number, if the field is there.
    pub fn int(&self, name: &str) -> Result<Option<i64>, Fault> {
        self.0.get(name)
    }

    /// Every value of a repeated field of whole numbers.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>, Fault> {
        self.0.all(name)
    }

    /// A number, if the field is there.
    pub fn float(&self, name: &str) -> Result<Option<f32>, Fault> {
        self.0.get(name)
    }

    /// Every value of a repeated field of numbers.
    pub fn floats(&self, name: &str) -> Result<Vec<f32>, Fault> {
        self.0.all(name)
    }

    /// A boolean, if the field is there.
    pub fn bool(&self, name: &str) -> Result<Option<bool>, Fault> {
        self.0.get(name)
    }

    /// A string, or an enum's value as it is written, if the field is there.
    pub fn text(&self, name: &str) -> Result<Option<&'a str>, Fault> {
        self.0.spelling(name)
    }

    /// Every value of a repeated field of strings.
    pub fn texts(&self, name: &str) -> Result<Vec<&'a str>, Fault> {
        self.0.all(name)
    }

    /// A nested message. An absent one has no fields.
    pub fn message(&self, name: &str) -> Result<Self, Fault> {
        self.0.message(name).map(Self)
    }

    /// Every value of a repeated field of messages.
    pub fn messages(&self, name: &str) -> Result<Vec<Self>, Fault> {
        Ok(self.0.all(name)?.into_iter().map(Self).collect())
    }

    /// Accepts a field as having no bearing on the result.
    pub fn ignore(&self, name: &str) {
        self.0.ignore(&[name]);
    }
}
