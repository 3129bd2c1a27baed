//! Whether a plan has a plugin that is not a Rust one, and so may ignore the stream that it is given.
//!
//! TensorRT lists no plugins of a plan, and its inspector has them only at detailed verbosity. But it
//! finds each in the registry by a name that the plan holds.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Id;
use crate::error::Result;
use crate::trt::TensorRt;

/// The plugins that [`TensorRt::register_plugin`] has registered.
pub(super) fn rust_plugins() -> MutexGuard<'static, Vec<(TensorRt, Id)>> {
    static REGISTERED: Mutex<Vec<(TensorRt, Id)>> = Mutex::new(Vec::new());
    REGISTERED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `plan` has been loaded. A layer or a tensor with the very name of such a plugin counts too, which
/// costs only speed.
pub(crate) fn has_foreign(trt: TensorRt, plan: &[u8]) -> Result<bool> {
    if !trt.capabilities().plugins {
        return Ok(false);
    }
    let (all, ours) = (trt.creators()?, rust_plugins().clone());
    let is_ours = |id| ours.iter().any(|(owner, it)| owner.path() == trt.path() && it == id);
    let foreign = all.iter().filter(|(id, _)| !is_ours(id));
    Ok(has_any_word(plan, &Vec::from_iter(foreign.map(|(id, _)| id.name.as_bytes()))))
}

/// Whether `bytes` has one of `words`, other than as a part of a longer name.
fn has_any_word(bytes: &[u8], words: &[&[u8]]) -> bool {
    if words.is_empty() {
        return false;
    }
    // Which pairs of bytes start a word. This rules out nearly every place in a plan's weights.
    let mut starts = vec![[false; 256]; 256];
    for word in words {
        match **word {
            [first, second, ..] => starts[usize::from(first)][usize::from(second)] = true,
            [only] => starts[usize::from(only)].fill(true),
            [] => {}
        }
    }
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_/".contains(byte);
    bytes.windows(2).enumerate().any(|(at, pair)| {
        starts[usize::from(pair[0])][usize::from(pair[1])]
            && !bytes[..at].last().is_some_and(is_in_name)
            && (words.iter().filter_map(|word| bytes[at..].strip_prefix(*word)))
                .any(|rest| !rest.first().is_some_and(is_in_name))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_only_as_a_whole() {
        let has = |bytes: &[u8]| has_any_word(bytes, &[b"Split", b"YoloLayer_TRT", b"Q"]);
        assert!(has(b"\x0d\0\0\0YoloLayer_TRT\x01\0\0\x001") && has(b"Split") && has(b"\0Q\0"));
        assert!(has(b"\0Split_3\0Split\0"));
        assert!(!has(b"\0/model.2/Split\0Split_3\0YoloLayer\0QQ\0Spl") && !has(b""));
    }
}
