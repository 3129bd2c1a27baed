//! Reading the constant parts of the loaded files, where an address may turn out to be no address.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

use libc::{PF_R, PF_W, PF_X, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};

pub const WORD: usize = size_of::<usize>();

/// The segments of one loaded file, and what its type information may point to in others.
#[derive(Default)]
pub struct Memory {
    /// The file's constants with relocations, which is where vtables are.
    pub relocated: Range<usize>,
    /// Its other constants.
    constants: Vec<Range<usize>>,
    /// The code of every file.
    code: Vec<Range<usize>>,
    dynamic_section: usize,
}

impl Memory {
    /// `dynamic_section` tells the file, which must stay loaded while the result is used.
    pub fn of(dynamic_section: usize) -> Self {
        let mut memory = Memory { dynamic_section, ..Memory::default() };
        // SAFETY: the callback takes its argument for what it is.
        unsafe { libc::dl_iterate_phdr(Some(add_file), (&raw mut memory).cast()) };
        memory
    }

    /// The word at `address`, if that is among the relocated constants.
    pub fn word(&self, address: usize) -> Option<usize> {
        let is_inside = address >= self.relocated.start
            && address <= self.relocated.end.checked_sub(WORD)?
            && address.is_multiple_of(WORD);
        // SAFETY: the segment is mapped, and nothing writes to it once the file is loaded.
        is_inside.then(|| unsafe { *std::ptr::with_exposed_provenance(address) })
    }

    /// The C string at `address`, if that is among the other constants.
    pub fn string(&self, address: usize) -> Option<&[u8]> {
        let segment = self.constants.iter().find(|segment| segment.contains(&address))?;
        let start = std::ptr::with_exposed_provenance(address);
        // SAFETY: the segment is mapped, and is read-only.
        let rest = unsafe { std::slice::from_raw_parts(start, segment.end - address) };
        CStr::from_bytes_until_nul(rest).ok().map(CStr::to_bytes)
    }

    pub fn is_code(&self, address: usize) -> bool {
        self.code.iter().any(|segment| segment.contains(&address))
    }
}

unsafe extern "C" fn add_file(file: *mut dl_phdr_info, _: usize, memory: *mut c_void) -> c_int {
    // SAFETY: the loader describes a file with this many headers, and `Memory::of` gave the other.
    let (base, headers, memory) = unsafe {
        let headers = std::slice::from_raw_parts((*file).dlpi_phdr, (*file).dlpi_phnum.into());
        ((*file).dlpi_addr, headers, &mut *memory.cast::<Memory>())
    };
    let segments = headers.iter().map(|header| {
        let start = base.wrapping_add(header.p_vaddr) as usize;
        (header.p_type, header.p_flags, start..start + header.p_memsz as usize)
    });
    let is_ours = segments
        .clone()
        .any(|(kind, _, range)| kind == PT_DYNAMIC && range.start == memory.dynamic_section);
    for (kind, flags, range) in segments {
        if kind == PT_LOAD && flags & PF_X != 0 {
            memory.code.push(range.clone());
        }
        match kind {
            PT_LOAD if is_ours && flags & (PF_R | PF_W) == PF_R => memory.constants.push(range),
            PT_GNU_RELRO if is_ours => memory.relocated = range,
            _ => {}
        }
    }
    0
}
