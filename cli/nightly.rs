//! `putget nightly`

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: Arguments) -> anyhow::Result<ExitCode> {
    anyhow::bail!("`putget nightly` is not built yet")
}
