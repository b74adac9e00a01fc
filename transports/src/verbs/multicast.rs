//! Chooses and joins the multicast group through which a side receives its datagrams.

use std::ffi::CString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use bench_core::os::random::random;
use bench_core::{Context, Error, Result};

use super::device::Port;
use super::gids::Gid;

/// The destination of every multicast datagram, in place of a queue pair's number.
pub const QP_NUMBER: u32 = 0xff_ffff;

/// What the option `multicast` asks for. On RoCE, a group's GID is its IP address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Group {
    /// A new group for each trial, so that two runs on one network do not get each other's messages.
    Random,
    Named(IpAddr),
}

impl Group {
    /// Reads `on`, an IP address, or a GID as perftest writes it, which is 16 bytes with colons.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text == "on" {
            return Ok(Self::Random);
        }
        let byte = |text: &str| match text.strip_prefix("0x") {
            Some(digits) => u8::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        };
        let bytes = text.split(':').map(byte).collect::<Option<Vec<u8>>>();
        let bytes = bytes.and_then(|bytes| <[u8; 16]>::try_from(bytes).ok());
        let address = bytes.map(IpAddr::from).or(text.parse().ok()).map(|ip| ip.to_canonical());
        address.filter(IpAddr::is_multicast).map(Self::Named).ok_or_else(|| {
            format!(
                "multicast is `on` or a group's address, such as 239.1.2.3 or ff05::9, not `{text}`"
            )
        })
    }

    /// The GID of the group, for a side with this source GID. In a ping-pong, the replies go to the
    /// address after the named one, because a sender that is a member would get its own messages.
    pub fn gid(self, source: Gid, is_for_replies: bool) -> Result<Ipv6Addr> {
        let address = match (self, source.ip()) {
            (Self::Named(address), _) => address,
            (_, IpAddr::V4(_)) => Ipv4Addr::from_bits(239 << 24 | random()? as u32 >> 8).into(),
            (_, IpAddr::V6(_)) => Ipv6Addr::from_bits(0xff05 << 112 | u128::from(random()?)).into(),
        };
        let mut bytes = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        bytes[15] = bytes[15].wrapping_add(is_for_replies.into());
        Ok(bytes.into())
    }
}

/// Makes the port's network interface a member of the group for as long as the socket is open.
/// `ibv_attach_mcast` alone sends no IGMP or MLD report, so a switch might not forward the group.
pub fn join(port: &Port, source: Gid, group: Ipv6Addr) -> Result<UdpSocket> {
    let joined = match (group.to_canonical(), source.ip()) {
        (IpAddr::V4(group), IpAddr::V4(own)) => UdpSocket::bind("127.0.0.1:0")
            .and_then(|socket| socket.join_multicast_v4(&group, &own).map(|()| socket)),
        (IpAddr::V6(group), IpAddr::V6(_)) => {
            let name = port.read(&format!("gid_attrs/ndevs/{}", source.index)).unwrap_or_default();
            let name = CString::new(name).unwrap_or_default();
            // SAFETY: the name is NUL-terminated.
            let interface = unsafe { libc::if_nametoindex(name.as_ptr()) };
            UdpSocket::bind("[::1]:0")
                .and_then(|socket| socket.join_multicast_v6(&group, interface).map(|()| socket))
        }
        (group, _) => {
            return Err(Error::unsupported(format!(
                "the multicast group {group} and GID index {source} are different kinds of IP \
                 address; set gid-index to one of the group's kind"
            )));
        }
    };
    joined.context(&format!("joining the multicast group {}", group.to_canonical()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_an_address_or_a_gid_as_perftest_writes_it() {
        let named = |text: &str| Ok(Group::Named(text.parse().unwrap()));
        assert_eq!(Group::parse("0:0:0:0:0:0:0:0:0:0:255:0xff:239:1:2:3"), named("239.1.2.3"));
        assert_eq!(Group::parse("255:2:0:0:0:0:0:0:0:0:0:0:0:0:0:16"), named("ff02::10"));
        assert_eq!(Group::parse("ff02::10"), named("ff02::10"));
        for text in ["192.0.2.1", "255:2", "", "256:2:0:0:0:0:0:0:0:0:0:0:0:0:0:1"] {
            assert!(Group::parse(text).is_err(), "{text}");
        }
    }
}
