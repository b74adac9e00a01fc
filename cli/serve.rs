//! `putget serve`

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: Arguments) -> anyhow::Result<ExitCode> {
    anyhow::bail!("`putget serve` is not built yet")
}
