//! The port counters that perftest's `-W` prints.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bench_core::model::facts::Facts;
use bench_core::os::host;

use crate::BadInput;

const DEVICES: &str = "/sys/class/infiniband";

pub struct Counters<'n> {
    names: &'n [String],
    /// The latest values, on every port, because the test's port is known only after it has begun.
    values: HashMap<PathBuf, u64>,
}

fn value(file: &Path) -> Option<u64> {
    host::read(file)?.parse().ok()
}

impl<'n> Counters<'n> {
    pub fn read(names: &'n [String]) -> Result<Self, BadInput> {
        let ports = host::entries(DEVICES)
            .into_iter()
            .flat_map(|device| host::entries(device.join("ports")));
        let files = ports.flat_map(|port| names.iter().map(move |name| port.join(name)));
        let values: HashMap<_, _> =
            files.filter_map(|file| Some((file.clone(), value(&file)?))).collect();
        match names.iter().find(|name| !values.keys().any(|file| file.ends_with(name))) {
            Some(name) => Err(BadInput(format!("-W: no port in {DEVICES} has the counter {name}"))),
            None => Ok(Self { names, values }),
        }
    }

    /// Returns a line for each counter of a link's port, with its growth since the last call.
    pub fn growth(&mut self, link: &Facts) -> Option<String> {
        let port =
            Path::new(DEVICES).join(link.get("device")?).join("ports").join(link.get("port")?);
        let line = |name: &String| {
            let file = port.join(name);
            let (before, now) = (self.values.get_mut(&file)?, value(&file)?);
            Some(format!("\t{name}={}\n", now.wrapping_sub(std::mem::replace(before, now))))
        };
        Some(self.names.iter().filter_map(line).collect()).filter(|_| !self.names.is_empty())
    }
}
