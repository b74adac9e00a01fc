//! Removes the shared memory that a worker's libraries created, which a killed worker cannot do itself.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::os::host;

const FOLDER: &str = "/dev/shm/";

pub struct Segments {
    /// These files and segments existed before the worker started, so they belong to another process
    /// even if the worker maps them.
    foreign_files: BTreeSet<PathBuf>,
    foreign_numbers: BTreeSet<i32>,
    used: BTreeSet<PathBuf>,
}

impl Segments {
    pub fn before_start() -> Self {
        let foreign_numbers = system_v().into_iter().map(|(number, _)| number).collect();
        Self { foreign_files: files().collect(), foreign_numbers, used: BTreeSet::new() }
    }

    /// Records the files in /dev/shm that a running process has open or mapped.
    pub fn look_at(&mut self, process: u32) {
        let maps = host::read(format!("/proc/{process}/maps")).unwrap_or_default();
        let mapped = maps.lines().filter_map(|line| Some(line[line.find(" /")? + 1..].into()));
        let open = host::entries(format!("/proc/{process}/fd"))
            .into_iter()
            .filter_map(|fd| fd.read_link().ok());
        self.used.extend(mapped.chain(open).filter(|path: &PathBuf| path.starts_with(FOLDER)));
        self.used.retain(|path| path.exists());
    }

    /// Removes what the process left behind. Call it after the process has exited. A library that shuts
    /// down cleanly has already removed its own segments.
    pub fn remove(&self, process: u32) {
        let its = files().filter(|path| self.used.contains(path) || is_named(path, process));
        its.filter(|path| !self.foreign_files.contains(path))
            .for_each(|path| _ = fs::remove_file(path));
        for (number, maker) in system_v() {
            if maker == process && !self.foreign_numbers.contains(&number) {
                // SAFETY: IPC_RMID takes no buffer, and the segment stays until its last user detaches.
                unsafe { libc::shmctl(number, libc::IPC_RMID, std::ptr::null_mut()) };
            }
        }
    }
}

fn files() -> impl Iterator<Item = PathBuf> {
    host::entries(FOLDER).into_iter()
}

/// Whether the file is named after the process, as libfabric's and Mercury's files are. This finds the
/// files of a worker that died while connecting, before `look_at` could record them.
fn is_named(path: &Path, process: u32) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    [format!("{process}:"), format!("na_sm-{process}-")].iter().any(|start| name.starts_with(start))
}

/// The id of each System V segment, and the process that created it.
fn system_v() -> Vec<(i32, u32)> {
    let table = host::read("/proc/sysvipc/shm").unwrap_or_default();
    let row = |line: &str| {
        let mut fields = line.split_whitespace();
        Some((fields.nth(1)?.parse().ok()?, fields.nth(2)?.parse().ok()?))
    };
    table.lines().filter_map(row).collect()
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn what_a_process_left_half_made_is_removed() {
        let path = format!("{FOLDER}putget-test-{}", std::process::id());
        let mut segments = Segments::before_start();
        let file = fs::File::create_new(&path).unwrap();
        let mut holder = Command::new("cat").stdin(Stdio::piped()).stdout(file).spawn().unwrap();
        segments.look_at(holder.id());
        holder.wait().unwrap();
        let mut maker =
            Command::new("ipcmk").args(["-M", "1"]).stdout(Stdio::null()).spawn().unwrap();
        assert!(maker.wait().unwrap().success());
        let is_left = || system_v().iter().any(|&(_, process)| process == maker.id());
        assert!(is_left());
        segments.remove(maker.id());
        assert!(!is_left() && !Path::new(&path).exists());
    }
}
