//! Finding vtables by their type information, as the Itanium C++ ABI lays both out.
//!
//! A vtable is an offset, a pointer to a class's `type_info`, and the slots. The offset is minus
//! that of the base class which the vtable serves. A `type_info` is a vtable pointer, a pointer to
//! the mangled name, and then nothing, or one base, or flags with a count and that many bases.

use std::collections::HashMap;

use super::memory::{Memory, WORD};

/// No object of TensorRT's is this large, and no class this deeply derived.
const MOST_OFFSET: usize = 1 << 20;
const MOST_DEPTH: usize = 16;

/// For each of NVIDIA's classes that the file implements, by mangled name: the fewest slots in a
/// vtable that serves it.
pub fn vtable_lengths(dynamic_section: usize) -> HashMap<Vec<u8>, usize> {
    let memory = Memory::of(dynamic_section);
    let mut lengths = HashMap::new();
    for address in
        (memory.relocated.start.next_multiple_of(WORD)..memory.relocated.end).step_by(WORD)
    {
        let Some((offset, class)) = vtable_at(&memory, address) else { continue };
        let length = slot_count(&memory, address + 2 * WORD);
        visit_bases(&memory, class, offset, MOST_DEPTH, &mut |name| {
            if name.starts_with(b"N8nvinfer1") || name.windows(6).any(|it| it == b"parser") {
                let fewest = lengths.entry(name.to_vec()).or_insert(length);
                *fewest = length.min(*fewest);
            }
        });
    }
    lengths
}

/// The base's offset and the `type_info`, if a vtable starts at `address`. That of an abstract
/// class, which has nulls for its destructor, is left out.
fn vtable_at(memory: &Memory, address: usize) -> Option<(usize, usize)> {
    let offset = memory.word(address)?.wrapping_neg();
    if offset > MOST_OFFSET {
        return None;
    }
    let class = memory.word(address + WORD)?;
    memory.word(class)?;
    (memory.is_code(memory.word(address + 2 * WORD)?) && name(memory, class).is_some())
        .then_some((offset, class))
        .filter(|_| !is_abstract(memory, address + 2 * WORD))
}

/// The pointers to code from `first` on. The linker may have left a lone slot null.
fn slot_count(memory: &Memory, first: usize) -> usize {
    let word = |slot: usize| memory.word(first + slot * WORD);
    let is_code = |slot| word(slot).is_some_and(|target| memory.is_code(target));
    (0..).take_while(|&slot| is_code(slot) || word(slot) == Some(0) && is_code(slot + 1)).count()
}

/// Whether the slots end in two nulls. After a whole vtable comes the next one's offset, which may
/// be 0, and then a pointer.
fn is_abstract(memory: &Memory, first: usize) -> bool {
    let end = first + slot_count(memory, first) * WORD;
    let word = |index: usize| memory.word(end + index * WORD);
    let goes_on = |address| memory.is_code(address) || address == 0;
    word(0) == Some(0) && word(1) == Some(0) && word(2).is_some_and(goes_on)
}

fn name(memory: &Memory, class: usize) -> Option<&[u8]> {
    memory.string(memory.word(class.checked_add(WORD)?)?)
}

/// Calls `found` for `class` and each of its bases that lies at `offset` within it.
fn visit_bases(
    memory: &Memory,
    class: usize,
    offset: usize,
    depth: usize,
    found: &mut dyn FnMut(&[u8]),
) -> Option<()> {
    let (own_name, depth) = (name(memory, class)?, depth.checked_sub(1)?);
    if offset == 0 {
        found(own_name);
    }
    // Whatever follows a `type_info` with no base starts with neither a `type_info` nor a count.
    let third = memory.word(class + 2 * WORD)?;
    let is_class = |base| memory.word(base).is_some_and(|first| !memory.is_code(first));
    if is_class(third) && name(memory, third).is_some() {
        return visit_bases(memory, third, offset, depth, found);
    }
    let count = Some(third >> 32).filter(|&count| count <= MOST_DEPTH && third as u32 <= 3)?;
    for entry in (0..count).map(|index| class + (3 + 2 * index) * WORD) {
        const VIRTUAL: usize = 1;
        let (base, place) = (memory.word(entry)?, memory.word(entry + WORD)?);
        if let Some(inside) = offset.checked_sub(place >> 8).filter(|_| place & VIRTUAL == 0) {
            visit_bases(memory, base, inside, depth, found);
        }
    }
    Some(())
}
