//! `putget man`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;

use crate::{BadInput, Command, folder};

/// Write a manual page for putget and for each of its commands
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  putget man ~/.local/share/man/man1")]
pub struct Arguments {
    /// The folder for the pages
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn main(Arguments { folder }: Arguments) -> anyhow::Result<ExitCode> {
    folder::make(&folder)?;
    clap_mangen::generate_to(Command::command(), &folder)
        .map_err(|error| BadInput(format!("writing to {}: {error}", folder.display())))?;
    Ok(ExitCode::SUCCESS)
}
