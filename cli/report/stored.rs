//! Loads the stored runs that the user named on the command line.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bench_core::model::record::Run;
use bench_core::os::results_file;
use reports::Summary;
use reports::nightly::Store;

use crate::BadInput;

pub struct Stored {
    names: Vec<String>,
    runs: Vec<Run>,
}

fn read(path: &Path) -> Result<Run, BadInput> {
    let name = path.display();
    results_file::read(path).map_err(|error| {
        BadInput(if Store::is_history(path) {
            format!("{name} is a history; name a folder under its nights/")
        } else if path.is_file() {
            format!("{error}; name a run's folder, or `putget import` another tool's output")
        } else if path.is_dir() && !path.join(results_file::FILE_NAME).exists() {
            format!(
                "{name} has no {}; name a folder that `run` or `import` made",
                results_file::FILE_NAME
            )
        } else {
            error.to_string()
        })
    })
}

/// Returns the shortest names that tell the runs apart: the folder names, the full paths, or numbered
/// paths.
fn names(paths: &[PathBuf]) -> Vec<String> {
    let last =
        |path: &PathBuf| path.file_name().map_or(path.clone(), PathBuf::from).display().to_string();
    let whole: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
    let numbered = (1..).zip(&whole).map(|(number, name)| format!("{name} ({number})")).collect();
    let is_distinct =
        |names: &Vec<String>| HashSet::<&String>::from_iter(names).len() == names.len();
    [paths.iter().map(last).collect(), whole].into_iter().find(is_distinct).unwrap_or(numbered)
}

impl Stored {
    pub fn read(paths: &[PathBuf]) -> Result<Self, BadInput> {
        let mut runs: Vec<Run> = paths.iter().map(|path| read(path)).collect::<Result<_, _>>()?;
        runs.iter_mut().for_each(doctor::annotate_stored);
        Ok(Self { names: names(paths), runs })
    }

    pub fn summaries(&self) -> Result<Vec<Summary<'_>>, BadInput> {
        let summary =
            |(run, name)| Summary::of(run).map_err(|error| BadInput(format!("{name}: {error}")));
        self.runs.iter().zip(&self.names).map(summary).collect()
    }

    pub fn named<'s>(&'s self, summaries: &'s [Summary<'s>]) -> Vec<(&'s str, &'s Summary<'s>)> {
        self.names.iter().map(String::as_str).zip(summaries).collect()
    }

    /// Whether `paths` has exactly one entry, and that entry is `folder`.
    pub fn is_only(paths: &[PathBuf], folder: &Path) -> bool {
        matches!(paths, [only] if only.canonicalize().ok() == folder.canonicalize().ok())
    }
}
