//! Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::Context;

/// A reader that has had enough, such as `head`, is no error.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("writing to stdout"),
    }
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}
