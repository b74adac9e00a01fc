//! Files in /dev/shm that a worker's libraries made. A killed worker cannot remove them itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

const FOLDER: &str = "/dev/shm/";

pub struct Segments {
    /// These were there before the worker, so they are somebody else's even if it maps them.
    foreign: BTreeSet<PathBuf>,
    mapped: BTreeSet<PathBuf>,
}

impl Segments {
    pub fn before_start() -> Self {
        let entries = fs::read_dir(FOLDER).into_iter().flatten().flatten();
        Self { foreign: entries.map(|entry| entry.path()).collect(), mapped: BTreeSet::new() }
    }

    /// Notes what a living process has mapped.
    pub fn look_at(&mut self, process: u32) {
        let maps = fs::read_to_string(format!("/proc/{process}/maps")).unwrap_or_default();
        let paths = maps.lines().filter_map(|line| Some(&line[line.find(" /")? + 1..]));
        self.mapped.retain(|path| path.exists());
        self.mapped.extend(paths.filter(|path| path.starts_with(FOLDER)).map(PathBuf::from));
    }

    pub fn remove(&self) {
        for path in self.mapped.difference(&self.foreign) {
            // Most are gone already: a library that ends well removes its own.
            let _ = fs::remove_file(path);
        }
    }
}
