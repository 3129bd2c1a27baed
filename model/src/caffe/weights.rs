//! Finds each layer's trained blobs in a `.caffemodel`, in either syntax.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

use super::blobs::Stored;
use super::net::{Definition, Net};
use super::text::Fields;
use super::{Fault, fault::ensure};
use crate::ImportError;
use crate::import::limits::{Budget, MAX_LAYERS};
use crate::import::{Source, encoding};
use crate::wire::{self, Wire, WireError};

/// No layer has nearly as many blobs.
const MAX_BLOBS: usize = 64;

/// Everything that weights can come from.
pub(super) struct Store<'a> {
    pub file: Option<&'a Path>,
    pub seed: Option<u64>,
    index: Index<'a>,
    /// The blobs that layers share through `param { name }`.
    shared: HashMap<&'a str, Bytes>,
}

/// The layers that have blobs, by name. No entry owns memory: freeing many in the order of a hash
/// table misses the processor's caches, and leaves the heap in pieces for what follows.
#[derive(Default)]
struct Index<'a> {
    layers: HashMap<Cow<'a, str>, Entry>,
    blobs: Vec<Bytes>,
}

impl Index<'_> {
    fn get(&self, name: &str) -> Option<&[Bytes]> {
        self.layers.get(name).map(|entry| &self.blobs[entry.blobs.clone()])
    }
}

struct Entry {
    /// Within [`Index::blobs`].
    blobs: Range<usize>,
    /// Weights are found by name alone, so a second layer of that name makes them ambiguous.
    claimed: bool,
}

impl<'a> Store<'a> {
    pub fn new(
        source: Option<&'a Source>,
        net: &Net<'a>,
        seed: Option<u64>,
    ) -> Result<Self, ImportError> {
        let index = source.map(|source| index(source, net)).transpose()?.unwrap_or_default();
        let mut shared = HashMap::new();
        for layer in &net.layers {
            let blobs = std::iter::once(layer.name).filter_map(|name| index.get(name)).flatten();
            shared.extend(shared_names(layer).into_iter().zip(blobs.cloned()));
        }
        shared.remove("");
        let file = source.map(|source| source.path.as_path());
        Ok(Self { file, seed, index, shared })
    }

    /// A layer's blobs: its own in the file, else those it shares, else those in its text.
    pub fn blobs(&self, layer: &Definition<'_>, budget: &mut Budget) -> Result<Vec<Stored>, Fault> {
        let in_text: Vec<Fields> = layer.fields.all("blobs")?;
        let in_text: Vec<_> =
            in_text.into_iter().map(Stored::from_text).collect::<Result<_, _>>()?;
        let own = self.index.get(layer.name);
        let encoded: Vec<&Bytes> = match own {
            Some(blobs) => blobs.iter().collect(),
            None => shared_names(layer).iter().map_while(|name| self.shared.get(name)).collect(),
        };
        let (Some(file), false) = (self.file, encoded.is_empty()) else { return Ok(in_text) };
        let decode = |(index, blob)| {
            let blob = Stored::decode(blob)
                .map_err(|why| format!("its blob {index} in {} {why}", file.display()))?;
            // Each layer that shares a blob gets a constant of its own.
            if own.is_none() {
                budget.spend(&blob.shape)?;
            }
            Ok(blob)
        };
        encoded.into_iter().enumerate().map(decode).collect()
    }

    /// Notes that a layer has used the blobs under its name.
    pub fn claim(&mut self, name: &str) -> Result<(), Fault> {
        if let Some(entry) = self.index.layers.get_mut(name) {
            ensure!(!entry.claimed, "two layers with weights have this name, so it is ambiguous");
            entry.claimed = true;
        }
        Ok(())
    }
}

/// The name under which each blob of a layer is shared, or "". The old syntax has bare strings.
pub(super) fn shared_names<'a>(layer: &Definition<'a>) -> Vec<&'a str> {
    let name = |spec: Fields<'a>| spec.or("name", "").unwrap_or_default();
    let specs = layer.fields.all("param").map(|specs| specs.into_iter().map(name).collect());
    specs.or_else(|_| layer.fields.all("param")).unwrap_or_default()
}

/// The layers' parameters are not read: Caffe ignores them too, and forks give their numbers
/// conflicting meanings.
fn index<'a>(source: &'a Source, net: &Net) -> Result<Index<'a>, ImportError> {
    source.check_framing()?;
    let invalid = |message: String| ImportError::invalid(&source.path, message);
    let (mut layers, mut all) = (HashMap::with_capacity(net.layers.len()), Vec::new());
    for field in wire::fields(&source.bytes).flatten() {
        let (message, syntax) = match field {
            (100, Wire::Delimited(message)) => (message, Syntax::NEW),
            (2, Wire::Delimited(message)) => (message, Syntax::OLD),
            _ => continue,
        };
        let (name, blobs) = syntax.layer(message).map_err(|_| {
            let offset = message.as_ptr().addr() - source.bytes.as_ptr().addr();
            invalid(format!("it is damaged in the layer that starts at byte {offset}"))
        })?;
        if blobs.len() > MAX_BLOBS || layers.len() == MAX_LAYERS {
            let limits = format!("{MAX_LAYERS} layers of {MAX_BLOBS} blobs");
            return Err(invalid(format!("it is over the limit of {limits}")));
        } else if !blobs.is_empty() {
            let (name, start) = (encoding::narrow(name), all.len());
            all.extend(blobs.into_iter().map(|blob| source.bytes.slice_ref(blob)));
            let claimed = layers.contains_key(&name);
            layers.insert(name, Entry { blobs: start..all.len(), claimed });
        }
    }
    Ok(Index { layers, blobs: all })
}

/// The numbers of a layer's fields.
#[derive(Clone, Copy, PartialEq)]
struct Syntax {
    name: u32,
    blobs: u32,
}

impl Syntax {
    const NEW: Self = Self { name: 1, blobs: 7 };
    const OLD: Self = Self { name: 4, blobs: 6 };
    /// Nested in field 1 of an old layer. The first published models still use it.
    const FIRST: Self = Self { name: 1, blobs: 50 };

    fn layer(self, message: &[u8]) -> Result<(&[u8], Vec<&[u8]>), WireError> {
        let (mut name, mut blobs) = (&[][..], Vec::new());
        for field in wire::fields(message) {
            let (number, Wire::Delimited(bytes)) = field? else { continue };
            if number == self.name {
                name = bytes;
            } else if number == self.blobs && blobs.len() <= MAX_BLOBS {
                blobs.push(bytes);
            } else if number == 1 && self == Self::OLD {
                return Self::FIRST.layer(bytes);
            }
        }
        Ok((name, blobs))
    }
}
