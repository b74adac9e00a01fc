//! Moves lines of host memory into and out of the CPU's caches.

use std::arch::asm;

/// Starts to fetch a line from the other cores, so that a later store to it need not wait.
#[inline(always)]
pub fn prefetch_for_write(address: usize) {
    // SAFETY: a prefetch changes no register and no memory, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags));
    }
}

/// Rewrites a range with non-temporal stores, which remove its lines from every cache.
///
/// # Safety
/// The range must be valid host memory, which nothing else writes meanwhile.
#[cfg(target_arch = "x86_64")]
pub unsafe fn evict(address: usize, len: usize) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
    const WORD: usize = size_of::<__m128i>();
    // SAFETY: each word is aligned and inside the range.
    unsafe {
        for word in address.div_ceil(WORD)..(address + len) / WORD {
            let word = (word * WORD) as *mut __m128i;
            _mm_stream_si128(word, word.read_volatile());
        }
        _mm_sfence();
    }
}
