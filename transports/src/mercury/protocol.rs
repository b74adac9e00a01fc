//! Chooses the protocol, classifies it by its name, and builds the address to listen on.

use bench_core::measure::backend::NicRequest;
use bench_core::measure::oob::OobChannel;
use bench_core::model::options::HasOptions;
use bench_core::{Cause, Error, Result};

use super::class::Library;
use super::options::{AUTO, PROTOCOL};
use crate::placement::{self, Affinity, Network, Nic};

/// The protocols that `auto` may take between hosts, with the best first. Mercury does not support
/// libfabric's efa provider. UCX is for a build without libfabric.
const BETWEEN_HOSTS: [&str; 4] = ["ofi+cxi", "ofi+verbs", "ofi+tcp", "ucx"];

pub struct Protocol(pub String);

impl Protocol {
    pub fn of(options: &impl HasOptions) -> Self {
        Self(PROTOCOL.get(options))
    }

    /// Both sides call this at the same time. If only one of them names a protocol, the other takes it.
    pub fn choose(
        library: &Library,
        options: &impl HasOptions,
        peer: &mut OobChannel,
    ) -> Result<Self> {
        let mine = PROTOCOL.get(options);
        let theirs = peer.exchange(&mine)?;
        Ok(Self(match (mine.as_str(), theirs.as_str()) {
            (AUTO, AUTO) if peer.is_local() => "na+sm".into(),
            (AUTO, AUTO) => {
                let listed = names(library)?;
                best_of_both(&listed, &peer.exchange(&listed)?)?.into()
            }
            (AUTO, address) => address.split_once("://").map_or(address, |(name, _)| name).into(),
            _ => mine,
        }))
    }

    /// The protocol that [`Self::choose`] will return, if the other side is like this one.
    pub fn expected(library: &Library, request: &NicRequest) -> Result<Self> {
        let own = Self::of(&request.case.options[request.side]);
        if own.0 != AUTO || request.remote.is_none() {
            return Ok(own);
        }
        let listed = names(library)?;
        Ok(best_of_both(&listed, &listed).map_or(own, |name| Self(name.into())))
    }

    pub fn is_over_ip(&self) -> bool {
        self.is_any(&["ofi+tcp", "ofi+sockets"])
    }

    fn is_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.0.starts_with(name))
    }

    /// Whether this is Mercury's own shared-memory protocol, which copies with the CPU.
    pub fn is_own(&self) -> bool {
        self.is_any(&["na+sm", "sm"])
    }

    pub fn is_local(&self) -> bool {
        self.is_own() || self.is_any(&["ofi+shm"])
    }

    pub fn is_ucx(&self) -> bool {
        self.is_any(&["ucx"])
    }

    /// Returns the NIC that a full address names, or else this rank's NIC among those that Mercury
    /// lists for the protocol. Only verbs and cxi are opened on a NIC.
    pub fn nic(&self, library: &Library, affinity: &Affinity) -> Result<Option<Nic>> {
        if !self.is_any(&["ofi+verbs", "ofi+cxi"]) {
            return Ok(None);
        }
        if let Some((_, place)) = self.0.split_once("://") {
            return Ok(place.split(['/', ':']).find_map(placement::find_nic));
        }
        let listed = library.protocols()?;
        let is_listed = |nic: &Nic| {
            listed.iter().any(|(name, device)| name.starts_with(&self.0) && *device == nic.device)
        };
        Ok(affinity.choose(is_listed).cloned())
    }

    /// The address to listen on. IP-based protocols listen where the peer already reaches this side.
    /// `ucx_devices` is the list of devices that UCX is restricted to.
    pub fn address(
        &self,
        peer: &OobChannel,
        nic: Option<&Nic>,
        ucx_devices: Option<&str>,
    ) -> Result<String> {
        let name = if self.0 == "ucx" { "ucx+all" } else { &self.0 };
        if let Some(Nic { device, network, .. }) = nic.filter(|_| !name.contains("://")) {
            // Without the slash, Mercury would first try a verbs device as a host name.
            let end = if *network == Network::Slingshot { "" } else { "/" };
            return Ok(format!("{name}://{device}{end}"));
        }
        if name.contains("://") || !(self.is_over_ip() || self.is_ucx()) {
            return Ok(name.into());
        }
        let address = peer.address().to_canonical();
        if address.is_ipv6() {
            let message = "Mercury cannot listen on an IPv6 address; reach the other host by IPv4";
            return Err(Error::unsupported(message));
        }
        if !self.is_ucx() {
            return Ok(format!("{name}://{address}"));
        }
        // Without a device list, Mercury restricts UCX to the address's interface, and therefore to
        // TCP.
        let devices = std::env::var("UCX_NET_DEVICES").ok().filter(|list| !list.is_empty());
        Ok(format!("{name}://{}/{address}", ucx_devices.or(devices.as_deref()).unwrap_or("all")))
    }
}

fn names(library: &Library) -> Result<Vec<String>> {
    Ok(library.protocols()?.iter().map(|(name, _)| name.clone()).collect())
}

/// The lists have the names of each side's protocols.
fn best_of_both(mine: &[String], theirs: &[String]) -> Result<&'static str> {
    let has = |list: &[String], name: &str| list.iter().any(|listed| listed.starts_with(name));
    BETWEEN_HOSTS.into_iter().find(|name| has(mine, name) && has(theirs, name)).ok_or_else(|| {
        Error::unsupported(format!(
            "the two sides have none of {} in common; set the option `protocol` to one that \
             `hg_info` lists on both hosts",
            BETWEEN_HOSTS.join(", ")
        ))
        .with_cause(Cause::NoProvider)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_protocol_that_both_sides_list_is_taken() {
        let list = |names: &str| names.split(' ').map(String::from).collect::<Vec<_>>();
        let best = |mine, theirs| best_of_both(&list(mine), &list(theirs)).ok();
        let all = "na+sm ucx+tcp ofi+tcp ofi+verbs;ofi_rxm ofi+cxi";
        assert_eq!(best(all, all), Some("ofi+cxi"));
        assert_eq!(best(all, "ofi+tcp ofi+verbs;ofi_rxm"), Some("ofi+verbs"));
        assert_eq!(best("ofi+tcp;ofi_rxm ucx+tcp", all), Some("ofi+tcp"));
        assert_eq!(best(all, "na+sm ucx+rc_mlx5"), Some("ucx"));
        assert_eq!(best(all, "na+sm ofi+shm"), None);
    }
}
