//! Chooses the source GID of a port.

use std::net::{IpAddr, Ipv6Addr, UdpSocket};

use bench_core::measure::oob::OobChannel;
use bench_core::{Cause, Error, Result};
use serde::{Deserialize, Serialize};

use super::device::Port;
use super::options::GidFamily;
use super::status::checked;
use super::sys::ibv_gid;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gid {
    pub index: u8,
    pub value: Ipv6Addr,
    pub is_roce_v2: bool,
}

impl Gid {
    pub fn ip(&self) -> IpAddr {
        self.value.to_canonical()
    }
}

impl std::fmt::Display for Gid {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "{} ({}{})",
            self.index,
            self.ip(),
            if self.is_roce_v2 { ", RoCE v2" } else { "" }
        )
    }
}

/// The port's GID table without its unused entries. The GIDs that are most likely to work come first.
pub fn table(port: &Port) -> Result<Vec<Gid>> {
    let read = |index: u8| {
        let mut gid = ibv_gid::default();
        // SAFETY: the output pointer is valid, and any bytes are a valid value of the union.
        let value = unsafe {
            let status = port.api.ibv_query_gid(port.context, port.number, index.into(), &mut gid);
            checked(status, "ibv_query_gid").ok().map(|()| Ipv6Addr::from(gid.raw))?
        };
        // An unused entry is all zeros, except for the subnet prefix on InfiniBand.
        (value.to_bits() as u64 != 0).then(|| {
            let kind = port.read(&format!("gid_attrs/types/{index}"));
            Gid { index, value, is_roce_v2: kind.is_some_and(|kind| kind.contains("v2")) }
        })
    };
    let entries = port.attributes()?.gid_tbl_len as usize;
    let mut table: Vec<Gid> = (0..=u8::MAX).take(entries).filter_map(read).collect();
    table.sort_by_key(|gid| {
        (!gid.is_roce_v2, gid.value.is_unicast_link_local(), gid.ip().is_ipv6())
    });
    Ok(table)
}

pub fn list(table: &[Gid]) -> String {
    table.iter().map(Gid::to_string).collect::<Vec<_>>().join(", ")
}

/// Chooses this side's GID. Both sides must call this together, because they exchange their GIDs.
pub fn choose(
    port: &Port,
    wanted: Option<u8>,
    family: GidFamily,
    peer: &mut OobChannel,
) -> Result<Gid> {
    let table = table(port)?;
    let fits = |gid: &Gid| match wanted {
        Some(index) => index == gid.index,
        None => family == GidFamily::Any || gid.ip().is_ipv4() == (family == GidFamily::Ipv4),
    };
    let mine: Vec<Gid> = table.iter().copied().filter(fits).collect();
    let place = format!("port {} of {}", port.number, port.name);
    match (wanted, &mine[..]) {
        (Some(index), []) => {
            let message = format!(
                "GID index {index} of {place} is empty; set gid-index to one of {}",
                list(&table)
            );
            Err(Error::failed(message).with_cause(Cause::UnusableGid))
        }
        (None, []) => {
            let kind = match family {
                GidFamily::Any => "",
                GidFamily::Ipv4 => "IPv4 ",
                GidFamily::Ipv6 => "IPv6 ",
            };
            let message =
                format!("{place} has no {kind}GID; give its network interface an IP address");
            Err(Error::unsupported(message).with_cause(Cause::NoGid))
        }
        _ => Ok(best(&mine, &peer.exchange(&mine)?, source_towards)),
    }
}

/// The source address that the kernel would use for `destination`. Connecting a UDP socket sends no
/// packet.
fn source_towards(destination: IpAddr) -> Option<IpAddr> {
    const ROCE_PORT: u16 = 4791;
    let socket =
        UdpSocket::bind(if destination.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect((destination, ROCE_PORT)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// Prefers a GID that routes to one of the peer's, and then a GID of the same type as one of the
/// peer's. `mine` must not be empty.
fn best(mine: &[Gid], theirs: &[Gid], source_towards: impl Fn(IpAddr) -> Option<IpAddr>) -> Gid {
    let alike = |far: &Gid| {
        let kind =
            |gid: &Gid| (gid.is_roce_v2, gid.ip().is_ipv4(), gid.value.is_unicast_link_local());
        let wanted = kind(far);
        mine.iter().filter(move |gid| kind(gid) == wanted)
    };
    let routed = |far: &Gid| {
        let source = source_towards(far.ip())?;
        alike(far).find(|gid| gid.ip() == source)
    };
    *theirs
        .iter()
        .find_map(routed)
        .or_else(|| theirs.iter().flat_map(alike).next())
        .unwrap_or(&mine[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gid(index: u8, value: &str, is_roce_v2: bool) -> Gid {
        Gid { index, value: value.parse().unwrap(), is_roce_v2 }
    }

    #[test]
    fn the_route_decides_and_then_the_kind() {
        let mine = [
            gid(3, "::ffff:192.0.2.1", true),
            gid(5, "::ffff:198.51.100.1", true),
            gid(1, "fe80::1", true),
            gid(4, "::ffff:198.51.100.1", false),
        ];
        let far = gid(3, "::ffff:198.51.100.2", true);
        assert_eq!(best(&mine, &[far], |_| "198.51.100.1".parse().ok()).index, 5);
        assert_eq!(best(&mine, &[far], |_| None).index, 3);
        assert_eq!(best(&mine, &[Gid { is_roce_v2: false, ..far }], |_| None).index, 4);
        assert_eq!(best(&mine, &[gid(1, "fe80::2", true)], |_| None).index, 1);
    }
}
