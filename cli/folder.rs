//! Creates a run's results folder and writes the reports into it.

use std::fs;
use std::path::{Path, PathBuf};

use bench_core::model::record::Run;
use bench_core::os::results_file;
use reports::{Report, Summary};

use crate::{BadInput, output};

pub const CSV: &str = "results.csv";
pub const PAGE: &str = "report.html";
const DEFAULT_PARENT: &str = "putget-runs";

pub fn chosen(folder: PathBuf) -> Result<PathBuf, BadInput> {
    let name = folder.display();
    let mut files = [results_file::FILE_NAME, CSV, PAGE].into_iter().chain(reports::PAIR_FILES);
    if let Some(file) = files.find(|file| folder.join(file).exists()) {
        return Err(BadInput(format!("{name} already holds a run ({file}); choose another --out")));
    }
    make(&folder).map(|()| folder)
}

pub fn make(folder: &Path) -> Result<(), BadInput> {
    let cannot = |error| BadInput(format!("cannot make the folder {}: {error}", folder.display()));
    fs::create_dir_all(folder).map_err(cannot)
}

/// Turns a failure to read or write a path that the user named into a [`BadInput`] error.
pub fn bad_input(error: impl ToString) -> BadInput {
    BadInput(error.to_string())
}

pub fn new(name: &str) -> Result<PathBuf, BadInput> {
    let cannot = |error| {
        BadInput(format!(
            "cannot make a folder in {DEFAULT_PARENT}: {error}; choose one with --out"
        ))
    };
    fs::create_dir_all(DEFAULT_PARENT).map_err(cannot)?;
    let (mut folder, mut number) = (Path::new(DEFAULT_PARENT).join(name), 1);
    loop {
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => number += 1,
            result => return result.map(|()| folder).map_err(cannot),
        }
        folder.set_file_name(format!("{name}-{number}"));
    }
}

/// Prints the table and writes the files. Returns whether the run was a success.
pub fn report(run: &Run, folder: &Path) -> anyhow::Result<bool> {
    let summary = Summary::of(run)?;
    let printed = output::print(reports::table(&summary, output::terminal()));
    reports::warnings(&summary)
        .iter()
        .for_each(|warning| output::note(format_args!("warning: {warning}")));
    let written = write_reports(&summary, &Report::of(&summary), folder);
    let concluded =
        output::print(format_args!("\n{}", reports::conclusion(&summary, output::terminal())));
    written.and(printed).and(concluded).map(|()| summary.is_success())
}

pub fn write_reports(summary: &Summary, report: &Report, folder: &Path) -> anyhow::Result<()> {
    write_tables(summary, folder)?;
    reports::files::write_report(&folder.join(PAGE), report.html().as_bytes())?;
    output::note(format_args!(
        "Wrote {}, with {CSV} and {} beside it.",
        folder.join(PAGE).display(),
        results_file::FILE_NAME
    ));
    Ok(())
}

/// Writes results.csv, and for a run with a traffic pattern the files about its pairs.
pub fn write_tables(summary: &Summary, folder: &Path) -> anyhow::Result<()> {
    reports::files::replace(&folder.join(CSV), &reports::csv(summary)?)?;
    for (name, bytes) in reports::pair_files(summary)? {
        if !folder.join(name).exists() {
            reports::files::replace(&folder.join(name), &bytes)?;
        }
    }
    Ok(())
}
