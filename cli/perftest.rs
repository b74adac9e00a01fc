//! `putget ucx_perftest`, `putget ib_write_bw` and their kin, also through links of those names.

use std::process::ExitCode;

/// If this process was started as one of those tools, does its job.
pub fn main() -> Option<anyhow::Result<ExitCode>> {
    None
}
