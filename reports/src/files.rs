//! Writing reports over earlier ones.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use bench_core::{Context, Error, Result};

/// Every report in text names putget within this many bytes.
const SIGNED_WITHIN: u64 = 512;

/// A reader sees the old file or the new one, whenever the writer is killed or the power fails.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut partial = path.as_os_str().to_owned();
    partial.push(format!(".partial-{}", std::process::id()));
    let write = || {
        let mut file = File::create(&partial)?;
        file.write_all(bytes)?;
        file.sync_data()?;
        fs::rename(&partial, path)
    };
    let written = write().inspect_err(|_| drop(fs::remove_file(&partial)));
    written.context(&format!("writing {}", path.display()))
}

/// Refuses a file that is there and is not an earlier report.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(SIGNED_WITHIN).read_to_end(&mut start));
    if !path.exists() || read.is_ok() && String::from_utf8_lossy(&start).contains("putget") {
        return Ok(());
    }
    let path = path.display();
    Err(Error::failed(format!("{path} is not putget's to replace; move it, or use another folder")))
}
