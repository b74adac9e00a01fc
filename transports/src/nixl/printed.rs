//! Collects what a library prints. NIXL does not tell which protocol its UCX chose, but with
//! `UCX_PROTO_INFO=y` UCX prints that when it makes the choice.

use std::fs::File;
use std::io::{Read, Seek, Write, stdout};

use bench_core::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::stdio::dup2_stdout;

const TRIED: &str = "reading what UCX prints";

/// Runs `work`, and returns what this process wrote to its standard output meanwhile. The text is
/// also passed on, because it may explain a failure.
pub fn during(work: impl FnOnce() -> Result<()>) -> Result<String> {
    let mut file = File::from(memfd_create("putget-output", MemfdFlags::CLOEXEC).context(TRIED)?);
    let usual = rustix::io::fcntl_dupfd_cloexec(stdout(), 0).context(TRIED)?;
    // The loader has made C's stdout line-buffered, so no line waits in its buffer.
    dup2_stdout(&file).context(TRIED)?;
    let result = work();
    dup2_stdout(&usual).context(TRIED)?;
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).context(TRIED)?;
    stdout().write_all(&bytes).context(TRIED)?;
    result.map(|()| String::from_utf8_lossy(&bytes).into_owned())
}
