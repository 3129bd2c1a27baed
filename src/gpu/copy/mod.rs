//! Copying on several threads, since one copies more slowly than the bus uploads.

mod helpers;

use std::iter;
use std::sync::Mutex;

const BYTES_WORTH_A_THREAD: usize = 512 << 10;
/// Threads take bands as they come, so one that wakes late holds nothing up.
const BANDS_FOR_A_THREAD: usize = 8;

/// Rows of `bytes` each, which fill `to` and are `pitch` apart in `from`.
pub struct Rows<'a> {
    pub to: &'a mut [u8],
    pub from: &'a [u8],
    pub bytes: usize,
    pub pitch: usize,
}

impl<'a> Rows<'a> {
    /// All of `to`, from the start of `from`.
    pub fn whole(to: &'a mut [u8], from: &'a [u8]) -> Self {
        // With no gaps, a row is only the unit that bands are cut in.
        Rows { to, from, bytes: 4096, pitch: 4096 }
    }

    fn copy(self) {
        if self.bytes == self.pitch {
            let from = &self.from[..self.to.len()];
            return past_the_caches(self.to, from);
        }
        for (to, from) in self.to.chunks_exact_mut(self.bytes).zip(self.from.chunks(self.pitch)) {
            past_the_caches(to, &from[..self.bytes]);
        }
    }

    fn bands(self, band_bytes: usize) -> impl Iterator<Item = Rows<'a>> {
        let Rows { to, from, bytes, pitch } = self;
        let rows = band_bytes.div_ceil(bytes);
        let bands = to.chunks_mut(rows * bytes).zip(from.chunks(rows * pitch));
        bands.map(move |(to, from)| Rows { to, from, bytes, pitch })
    }
}

/// An ordinary store first reads its cache line from memory, which is a third of a copy's traffic.
#[cfg(target_arch = "x86_64")]
fn past_the_caches(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    let (head, blocks, tail) = bytemuck::pod_align_to_mut::<u8, [__m128i; 4]>(to);
    let (from_head, rest) = from.split_at(head.len());
    let (from_blocks, from_tail) = rest.split_at(size_of_val(blocks));
    head.copy_from_slice(from_head);
    tail.copy_from_slice(from_tail);
    // SAFETY: each x86-64 CPU has SSE2, each store is aligned and each load has its 16 bytes. The
    // fence ends the stores before anything else can touch their memory.
    unsafe {
        for (to, from) in blocks.as_flattened_mut().iter_mut().zip(from_blocks.chunks_exact(16)) {
            _mm_stream_si128(to, _mm_loadu_si128(from.as_ptr().cast()));
        }
        _mm_sfence();
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn past_the_caches(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

/// Makes `copies`, of about `total` bytes. It allocates nothing. Waking the threads can take longer
/// than copying a frame, so give this a whole batch.
pub fn copy_all<'a>(total: usize, copies: impl IntoIterator<Item = Rows<'a>, IntoIter: Send>) {
    let threads = helpers::threads_for(total / BYTES_WORTH_A_THREAD);
    if threads == 1 {
        return copies.into_iter().for_each(Rows::copy);
    }
    let band_bytes = total / (threads * BANDS_FOR_A_THREAD);
    let bands = Mutex::new(copies.into_iter().flat_map(|rows| rows.bands(band_bytes)));
    helpers::share(threads, &|| iter::from_fn(|| bands.lock().ok()?.next()).for_each(Rows::copy));
}

/// Copies between slices of one length. A small one is left in the CPU's caches.
pub fn copy(to: &mut [u8], from: &[u8]) {
    match to.len() / BYTES_WORTH_A_THREAD {
        0 => to.copy_from_slice(from),
        _ => copy_all(to.len(), [Rows::whole(to, from)]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_copies_arrive_whole_with_and_without_gaps() {
        let from: Vec<u8> = (0..3_000_000).map(|index| (index % 251) as u8).collect();
        let (mut whole, mut narrow) = (vec![0; 2_000_000], vec![0; 999 * 3000]);
        copy_all(
            5_000_000,
            [
                Rows { to: &mut whole, from: &from, bytes: 1000, pitch: 1000 },
                Rows { to: &mut narrow, from: &from[1..], bytes: 999, pitch: 1000 },
            ],
        );
        let mut odd = vec![0; from.len() - 1];
        copy(&mut odd, &from[1..]);
        assert!(odd == from[1..]);
        assert!(whole == from[..whole.len()]);
        assert!(narrow.chunks(999).eq(from.chunks(1000).map(|row| &row[1..])));
    }
}
