//! Each target gives bytes to a parser, and whatever that accepts to the code behind it. None may
//! panic, hang or take much memory. ci/fuzz links this with libFuzzer.

mod targets;

use std::sync::LazyLock;

/// # Safety
/// `data` is `len` bytes.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, len: usize) -> i32 {
    static TARGET: LazyLock<targets::Target> =
        LazyLock::new(|| targets::named(&std::env::var("FUZZ_TARGET").expect("ci/fuzz sets it")));
    // SAFETY: the caller's promise.
    TARGET(unsafe { std::slice::from_raw_parts(data, len) });
    0
}

#[cfg(test)]
mod tests;
