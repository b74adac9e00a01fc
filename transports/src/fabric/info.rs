//! Finds a provider for a case, or explains why there is none.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::net::IpAddr;
use std::ptr::{null, null_mut};

use bench_core::measure::link_config::LinkConfig;
use bench_core::model::case::Op;
use bench_core::model::options::HasOptions;
use bench_core::model::path::Lane;
use bench_core::{Cause, Context, Error, Result};

use super::library::Library;
use super::options::DEVICE;
use super::sys::*;
use crate::placement::{Affinity, Nic};

/// All the memory registration modes that the link supports.
const MR_MODES: u32 =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_HMEM;

/// The capabilities that every case needs, for its notifications.
const MESSAGES: u64 = (FI_MSG | FI_TAGGED) as u64;

pub struct Info {
    library: &'static Library,
    pub raw: *mut fi_info,
}

struct Query<'a> {
    library: &'static Library,
    provider: &'a str,
    device: Option<&'a str>,
    address: IpAddr,
}

impl Query<'_> {
    fn ask(&self, caps: u64) -> Result<Option<Info>> {
        let library = self.library;
        let text = |text: &str| CString::new(text).context("reading an option");
        let (provider, device) = (text(self.provider)?, self.device.map(text).transpose()?);
        // IP-based providers listen on the address at which the peer already reaches this side.
        let over_ip =
            ["tcp", "net", "sockets", "udp"].iter().any(|name| self.provider.starts_with(name));
        let node =
            (over_ip && device.is_none()).then(|| text(&self.address.to_string())).transpose()?;
        let mut raw = null_mut();
        // SAFETY: `dupinfo` of null returns an empty `fi_info` with all its attribute structures
        // allocated. The `fi_info` owns the strings that are stored in it.
        let status = unsafe {
            let hints = Info { library, raw: (library.dupinfo)(null()) };
            let wanted =
                hints.raw.as_mut().ok_or_else(|| Error::failed("fi_allocinfo: out of memory"))?;
            (wanted.caps, wanted.mode) = (caps, FI_CONTEXT | FI_CONTEXT2);
            (*wanted.ep_attr).type_ = FI_EP_RDM;
            (*wanted.tx_attr).msg_order = FI_ORDER_SAS.into();
            (*wanted.fabric_attr).prov_name = libc::strdup(provider.as_ptr());
            let domain = &mut *wanted.domain_attr;
            (domain.mr_mode, domain.threading) = (MR_MODES as i32, FI_THREAD_DOMAIN);
            domain.cq_data_size = if caps & u64::from(FI_RMA) != 0 { 4 } else { 0 };
            domain.name = device.map_or(null_mut(), |device| libc::strdup(device.as_ptr()));
            let (name, flags) =
                node.as_ref().map_or((null(), 0), |node| (node.as_ptr(), FI_SOURCE));
            (library.getinfo)(library.api_version, name, null(), flags, hints.raw, &mut raw)
        };
        if status == -(FI_ENODATA as i32) {
            return Ok(None);
        }
        library.check(status as isize, "fi_getinfo").map(|()| Some(Info { library, raw }))
    }
}

impl Info {
    /// Whether this side can use the provider at all, on the chosen device if there is one.
    pub fn is_offered(
        library: &'static Library,
        provider: &str,
        options: &impl HasOptions,
        address: IpAddr,
    ) -> Result<bool> {
        let device = DEVICE.get(options);
        Ok(Query { library, provider, device: device.as_deref(), address }.ask(MESSAGES)?.is_some())
    }

    /// Returns the domain that the user has named, or else the provider's domain on this rank's NIC.
    pub fn choose_domain(
        library: &'static Library,
        provider: &str,
        options: &impl HasOptions,
        address: IpAddr,
        affinity: &Affinity,
    ) -> Result<Option<String>> {
        if DEVICE.is_set(options) || affinity.choose(|_| true).is_none() {
            return Ok(DEVICE.get(options));
        }
        let domains = Self::domains(library, provider, address)?;
        let domain_of = |nic: &Nic| domains.iter().find(|domain| nic.is_called(domain));
        Ok(affinity.choose(|nic| domain_of(nic).is_some()).and_then(domain_of).cloned())
    }

    /// The provider's domains that can connect. A verbs domain cannot if its port has no IP address.
    pub fn domains(
        library: &'static Library,
        provider: &str,
        address: IpAddr,
    ) -> Result<BTreeSet<String>> {
        let found = Query { library, provider, device: None, address }.ask(MESSAGES)?;
        // SAFETY: `found` owns the list, whose entries have a domain.
        Ok(unsafe {
            let first = found.as_ref().map(|found| &*found.raw);
            (std::iter::successors(first, |info| info.next.as_ref()))
                .filter(|info| !info.src_addr.is_null() && !(*info.domain_attr).name.is_null())
                .map(|info| CStr::from_ptr((*info.domain_attr).name).to_string_lossy().into())
                .collect()
        })
    }

    pub fn find(
        library: &'static Library,
        provider: &str,
        config: &LinkConfig,
        address: IpAddr,
        affinity: &Affinity,
    ) -> Result<Self> {
        let device = Self::choose_domain(library, provider, config, address, affinity)?;
        let query = Query { library, provider, device: device.as_deref(), address };
        let (case, about) = (config.case, &library.about);
        let (operation, lack) = match case.op {
            Op::Send => (0, "messages"),
            op if op.is_atomic() => (FI_ATOMIC, "atomics"),
            _ => (FI_RMA, "remote memory access"),
        };
        let on_host = MESSAGES | u64::from(operation);
        let on_device = case.memory.on_device();
        let found = query.ask(on_host | if on_device { FI_HMEM } else { 0 })?;
        let has_build = !on_device || library.has_cuda();
        let provider_lacks = format!(
            "the provider {provider} cannot move device memory (it offers no FI_HMEM); use provider \
             shm, verbs, efa or cxi"
        );
        let build_lacks = format!(
            "this build, {about}, was made without CUDA; select a build configured --with-cuda \
             with `--option library=PATH`"
        );
        let (message, causes) = match found {
            Some(info) if has_build => return Ok(info),
            Some(_) => (build_lacks, vec![Cause::BuiltWithoutCuda]),
            None if query.ask(MESSAGES)?.is_none() => {
                let device = query.device.map(|device| format!(" with the device {device}"));
                let message = format!(
                    "{about} has no usable provider {provider}{}; see `fi_info -t FI_EP_RDM`{}",
                    device.unwrap_or_default(),
                    if provider == "shm" { ", and whether /dev/shm has room" } else { "" }
                );
                (message, vec![Cause::NoProvider])
            }
            None if query.ask(on_host)?.is_none() => (
                format!("the provider {provider} does not support {lack}; use another provider"),
                Vec::new(),
            ),
            None if has_build => (provider_lacks, vec![Cause::ProviderWithoutGpu]),
            // A build without CUDA omits FI_HMEM from some providers that otherwise offer it.
            None if ["tcp", "net", "sockets"].contains(&provider) => (
                format!("{provider_lacks}; and {build_lacks}"),
                vec![Cause::ProviderWithoutGpu, Cause::BuiltWithoutCuda],
            ),
            None => (build_lacks, vec![Cause::BuiltWithoutCuda]),
        };
        Err(Error::unsupported(message).with_causes(causes))
    }

    pub fn domain(&self) -> &fi_domain_attr {
        // SAFETY: an `fi_info` that libfabric returned has all its attribute structures.
        unsafe { &*(*self.raw).domain_attr }
    }

    pub fn needs(&self, mr_mode: u32) -> bool {
        self.domain().mr_mode as u32 & mr_mode != 0
    }

    pub fn longest_message(&self) -> usize {
        // SAFETY: as for `domain`.
        unsafe { (*(*self.raw).ep_attr).max_msg_size }
    }

    /// How many separate ranges one operation may have at each of its ends.
    pub fn iov_limit(&self) -> usize {
        // SAFETY: as for `domain`.
        let (transmit, receive) = unsafe { (&*(*self.raw).tx_attr, &*(*self.raw).rx_attr) };
        transmit.iov_limit.min(transmit.rma_iov_limit).min(receive.iov_limit)
    }

    pub fn longest_injection(&self) -> usize {
        // SAFETY: as for `domain`.
        unsafe { (*(*self.raw).tx_attr).inject_size }
    }

    /// How many receives may be posted at once.
    pub fn most_receives(&self) -> usize {
        // SAFETY: as for `domain`.
        unsafe { (*(*self.raw).rx_attr).size }
    }

    /// The provider's name, including any layered providers, and its domain.
    pub fn lane(&self) -> Lane {
        let text = |name: *const c_char| {
            // SAFETY: as for `domain`, and the names are NUL-terminated.
            (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy())
        };
        // SAFETY: as for `domain`.
        let provider = text(unsafe { (*(*self.raw).fabric_attr).prov_name }).unwrap_or_default();
        Lane::new(&provider, &text(self.domain().name).unwrap_or_default())
    }

    /// The provider's name, followed by its domain if that has a different name.
    pub fn describe(&self) -> String {
        match self.lane() {
            Lane { transport, device } if device.is_empty() || device == transport => transport,
            Lane { transport, device } => format!("{transport} on {device}"),
        }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the list came from libfabric, or is null.
        unsafe { (self.library.freeinfo)(self.raw) };
    }
}
