//! What only libibverbs can tell of a port.

use bench_core::Result;
use bench_core::host::Facts;

use super::device::Port;

pub fn of(port: &Port) -> Result<Facts> {
    Ok([("mtu".into(), (128 << port.attributes()?.active_mtu).to_string())].into())
}
