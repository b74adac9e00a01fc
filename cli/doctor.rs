//! `putget doctor`

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: Arguments) -> anyhow::Result<ExitCode> {
    anyhow::bail!("`putget doctor` is not built yet")
}

/// Adds to a finished run why its cases failed or were slow.
pub fn annotate(
    _: &mut bench_core::process::Supervisor,
    _: &mut bench_core::journal::Journal,
) -> anyhow::Result<()> {
    Ok(())
}
