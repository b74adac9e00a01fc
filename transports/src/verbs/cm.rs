//! Connects queue pairs through rdma_cm, which resolves the route from IP addresses.
//!
//! putget still creates and modifies the queue pairs itself. rdma_cm only supplies their attributes and
//! carries their numbers to the peer.

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::LazyLock;

use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::{Cause, Error, Result, Side};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::SocketAddrAny;

use super::cm_sys::*;
use super::config::VerbsConfig;
use super::connect::{PathAttrs, RNR_RETRIES, RNR_TIMER};
use super::options::ADDRESS;
use super::queues::Queues;
use super::status::{checked, created};
use super::sys::*;
use crate::common::loader;

const RESOLVE_MS: i32 = 2000;
const EVENT_WAIT: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

fn library() -> Result<&'static Cm> {
    const FILE: &str = "librdmacm.so.1";
    static LIBRARY: LazyLock<Result<Cm>> = LazyLock::new(|| {
        let library =
            loader::open(FILE, "install it (Debian: librdmacm1), or use connect=exchange")?;
        // SAFETY: the types are those of rdma-core's header.
        unsafe { Cm::from_library(library) }
            .map_err(|e| loader::unfit(FILE, "librdmacm of rdma-core 28", &e))
    });
    LIBRARY.as_ref().map_err(Error::clone)
}

/// The rdma_cm connections of one link. Dropping this closes them.
pub struct RdmaCm {
    api: &'static Cm,
    channel: *mut rdma_event_channel,
    ids: Vec<*mut rdma_cm_id>,
    /// The initial packet sequence number (PSN) of each queue pair.
    pub first_packets: Vec<u32>,
}

impl RdmaCm {
    pub fn connect(
        queues: &Queues,
        path_attrs: &PathAttrs,
        verbs_config: &VerbsConfig,
        config: &LinkConfig,
        peer: &mut OobChannel,
    ) -> Result<Self> {
        let api = library()?;
        let address = own_address(path_attrs, config, peer)?;
        // SAFETY: it takes no arguments.
        let channel =
            created(unsafe { api.rdma_create_event_channel() }, "rdma_create_event_channel")?;
        let mut rdma_cm = Self { api, channel, ids: Vec::new(), first_packets: Vec::new() };
        let first = rdma_cm.bound_id(address, queues, verbs_config)?;
        if config.side == Side::Target {
            // SAFETY: the identifier is live.
            let port = unsafe {
                checked(api.rdma_listen(first, 1), "rdma_listen")?;
                u16::from_be(api.rdma_get_src_port(first))
            };
            peer.send(&SocketAddr::new(address, port))?;
            (0..queues.qps.len())
                .try_for_each(|qp| rdma_cm.accept(queues, qp, path_attrs, verbs_config, peer))?;
        } else {
            let target = peer.receive()?;
            for qp in 0..queues.qps.len() {
                let id = if qp == 0 {
                    first
                } else {
                    rdma_cm.bound_id(address, queues, verbs_config)?
                };
                rdma_cm.dial(id, target, queues, qp, path_attrs, verbs_config)?;
                // Connect one queue pair at a time, so that the target's events arrive in order.
                peer.exchange(&())?;
            }
        }
        Ok(rdma_cm)
    }

    fn bound_id(
        &mut self,
        address: IpAddr,
        queues: &Queues,
        verbs_config: &VerbsConfig,
    ) -> Result<*mut rdma_cm_id> {
        let (api, mut id) = (self.api, null_mut());
        let (socket, mut class) =
            (SocketAddrAny::from(SocketAddr::new(address, 0)), verbs_config.traffic_class);
        // SAFETY: the pointers are live, and binding sets `verbs` to an open context or to null.
        let device = unsafe {
            checked(
                api.rdma_create_id(self.channel, &mut id, null_mut(), RDMA_PS_TCP),
                "rdma_create_id",
            )?;
            self.ids.push(id);
            let (level, option) = (RDMA_OPTION_ID as i32, RDMA_OPTION_ID_TOS as i32);
            // Setting 0 would override the site's default, which may be the lossless class.
            if class != 0 {
                let status = api.rdma_set_option(id, level, option, (&raw mut class).cast(), 1);
                checked(status, "rdma_set_option")?;
            }
            checked(
                api.rdma_bind_addr(id, socket.as_ptr() as *mut _),
                &format!("rdma_bind_addr to {address}"),
            )?;
            (*id).verbs.as_ref().map(|context| CStr::from_ptr((*context.device).name.as_ptr()))
        };
        let name = &queues.port.name;
        if device.is_none_or(|device| device.to_bytes() != name.as_bytes()) {
            return Err(Error::failed(format!(
                "{address} is not an IP address of {name}; set the option `address` to one that is"
            ))
            .with_cause(Cause::NoIpAddress));
        }
        Ok(id)
    }

    /// Waits for an event of this kind. Returns the `rdma_cm_id` that the event belongs to.
    fn expect(&self, kind: rdma_cm_event_type) -> Result<*mut rdma_cm_id> {
        let api = self.api;
        // SAFETY: the channel is live, the event is read before it is acknowledged, and the event names
        // are static strings.
        unsafe {
            let name = |kind| CStr::from_ptr(api.rdma_event_str(kind)).to_string_lossy();
            let descriptor = BorrowedFd::borrow_raw((*self.channel).fd);
            if poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&EVENT_WAIT)) != Ok(1) {
                return Err(Error::failed(format!(
                    "rdma_cm did not report {} within {} s",
                    name(kind),
                    EVENT_WAIT.tv_sec
                )));
            }
            let mut event = null_mut();
            checked(api.rdma_get_cm_event(self.channel, &mut event), "rdma_get_cm_event")?;
            let rdma_cm_event { id, event: found, status, .. } = *event;
            checked(api.rdma_ack_cm_event(event), "rdma_ack_cm_event")?;
            if found == kind {
                return Ok(id);
            }
            let detail = if status < 0 {
                io::Error::from_raw_os_error(-status).to_string()
            } else {
                status.to_string()
            };
            Err(Error::failed(format!(
                "rdma_cm reported {} ({detail}) instead of {}",
                name(found),
                name(kind)
            ))
            .with_cause(Cause::Library(name(found).into())))
        }
    }

    fn make_ready(
        &mut self,
        id: *mut rdma_cm_id,
        queues: &Queues,
        qp: usize,
        path_attrs: &PathAttrs,
        verbs_config: &VerbsConfig,
    ) -> Result<()> {
        // The queue pair is in INIT already. That step is repeated to apply the route's P_Key.
        for qp_state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
            let (mut attributes, mut mask) = (ibv_qp_attr { qp_state, ..Default::default() }, 0);
            // SAFETY: the pointers are live.
            let status = unsafe { self.api.rdma_init_qp_attr(id, &mut attributes, &mut mask) };
            checked(status, "rdma_init_qp_attr")?;
            (attributes.path_mtu, attributes.min_rnr_timer) = (path_attrs.mtu, RNR_TIMER);
            (attributes.timeout, attributes.retry_cnt) =
                (verbs_config.ack_timeout, verbs_config.retries);
            (attributes.max_rd_atomic, attributes.max_dest_rd_atomic) =
                (path_attrs.initiator_depth, path_attrs.mine.responder_resources);
            if verbs_config.service_level != 0 {
                attributes.ah_attr.sl = verbs_config.service_level;
            }
            let grh = &mut attributes.ah_attr.grh;
            grh.flow_label = verbs_config.flow_label(qp).unwrap_or(grh.flow_label);
            self.first_packets.extend((qp_state == IBV_QPS_RTS).then_some(attributes.sq_psn));
            // rdma_cm's access flags would replace putget's, and may not allow reads and atomics.
            queues.modify(qp, attributes, mask as u32 & !IBV_QP_ACCESS_FLAGS)?;
        }
        Ok(())
    }

    fn dial(
        &mut self,
        id: *mut rdma_cm_id,
        target: SocketAddr,
        queues: &Queues,
        qp: usize,
        path_attrs: &PathAttrs,
        verbs_config: &VerbsConfig,
    ) -> Result<()> {
        let (api, socket) = (self.api, SocketAddrAny::from(target));
        // SAFETY: the pointers are live.
        unsafe {
            let resolving =
                api.rdma_resolve_addr(id, null_mut(), socket.as_ptr() as *mut _, RESOLVE_MS);
            checked(resolving, &format!("rdma_resolve_addr of {}", target.ip()))?;
            self.expect(RDMA_CM_EVENT_ADDR_RESOLVED)?;
            checked(api.rdma_resolve_route(id, RESOLVE_MS), "rdma_resolve_route")?;
            self.expect(RDMA_CM_EVENT_ROUTE_RESOLVED)?;
            checked(
                api.rdma_connect(id, &mut parameters(path_attrs, qp, verbs_config)),
                "rdma_connect",
            )?;
            self.expect(RDMA_CM_EVENT_CONNECT_RESPONSE)?;
            self.make_ready(id, queues, qp, path_attrs, verbs_config)?;
            checked(api.rdma_establish(id), "rdma_establish")
        }
    }

    fn accept(
        &mut self,
        queues: &Queues,
        qp: usize,
        path_attrs: &PathAttrs,
        verbs_config: &VerbsConfig,
        peer: &mut OobChannel,
    ) -> Result<()> {
        let id = self.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?;
        self.ids.push(id);
        self.make_ready(id, queues, qp, path_attrs, verbs_config)?;
        // SAFETY: the pointers are live.
        let status =
            unsafe { self.api.rdma_accept(id, &mut parameters(path_attrs, qp, verbs_config)) };
        checked(status, "rdma_accept")?;
        self.expect(RDMA_CM_EVENT_ESTABLISHED)?;
        peer.exchange(&())
    }
}

fn parameters(path_attrs: &PathAttrs, qp: usize, verbs_config: &VerbsConfig) -> rdma_conn_param {
    rdma_conn_param {
        responder_resources: path_attrs.mine.responder_resources,
        initiator_depth: path_attrs.initiator_depth,
        retry_count: verbs_config.retries,
        rnr_retry_count: RNR_RETRIES,
        qp_num: path_attrs.mine.numbers[qp],
        ..Default::default()
    }
}

fn own_address(path_attrs: &PathAttrs, config: &LinkConfig, peer: &OobChannel) -> Result<IpAddr> {
    match ADDRESS.get(config) {
        Some(text) => text.parse().map_err(|_| {
            Error::failed(format!("the option `address` must be an IP address, not `{text}`"))
                .with_cause(Cause::NoIpAddress)
        }),
        None if path_attrs.is_roce && !path_attrs.mine.gid.value.is_unicast_link_local() => {
            Ok(path_attrs.mine.gid.ip())
        }
        // This works if the client names the server by its IPoIB address, as it must with perftest.
        None if !peer.address().is_loopback() => Ok(peer.address()),
        None => Err(Error::unsupported(
            "rdma_cm needs the port's IP address, which on InfiniBand is that of its IPoIB \
             interface; set the option `address`, or use connect=exchange",
        )
        .with_cause(Cause::NoIpAddress)),
    }
}

impl Drop for RdmaCm {
    fn drop(&mut self) {
        // SAFETY: the ids and the channel are live, and every event that was read has been
        // acknowledged.
        unsafe {
            self.ids.iter().rev().for_each(|&id| _ = self.api.rdma_destroy_id(id));
            self.api.rdma_destroy_event_channel(self.channel);
        }
    }
}
