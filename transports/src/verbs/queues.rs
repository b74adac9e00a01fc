//! A completion queue and the queue pairs that report to it.

use std::io;
use std::mem::MaybeUninit;
use std::net::{Ipv6Addr, UdpSocket};
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;

use bench_core::{Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::config::VerbsConfig;
use super::device::Port;
use super::status::{checked, created, failure};
use super::sys::*;

/// A wait for a completion event ends after this long, so that the loops can run their other checks.
const MAX_SLEEP: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

pub struct Queues {
    pub port: Arc<Port>,
    /// The provider's function table, which the inline functions of verbs.h call.
    ops: ibv_context_ops,
    channel: *mut ibv_comp_channel,
    cq: *mut ibv_cq,
    /// The shared receive queue of the queue pairs for data, if they have one.
    srq: *mut ibv_srq,
    pub qps: Vec<*mut ibv_qp>,
    /// The address handle of the peer. Only UD queue pairs use it.
    pub ah: *mut ibv_ah,
    /// The multicast group of the first queue pair, and the socket that keeps the host a member of it.
    group: Option<(ibv_gid, UdpSocket)>,
    armed: bool,
}

/// Posts work requests to the send queue of one queue pair.
pub struct Sender {
    post: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> i32,
    qp: *mut ibv_qp,
}

impl Sender {
    /// # Safety
    /// The [`Queues`] must be alive. The work requests in `list`, and the memory that they refer to,
    /// must stay valid until they have completed.
    #[inline(always)]
    pub unsafe fn post(&self, list: *mut ibv_send_wr) -> Result<()> {
        let mut refused = MaybeUninit::uninit();
        // SAFETY: the caller's promise.
        checked(unsafe { (self.post)(self.qp, list, refused.as_mut_ptr()) }, "ibv_post_send")
    }
}

impl Queues {
    pub fn new(port: &Arc<Port>, entries: usize, verbs_config: &VerbsConfig) -> Result<Self> {
        let Port { api, context, .. } = **port;
        if entries > port.limits.max_cqe as usize {
            let (name, most) = (&port.name, port.limits.max_cqe);
            let message = format!(
                "a completion queue of {name} holds at most {most} entries, but this case needs \
                 {entries}; lower `window` or the option `qps`"
            );
            return Err(Error::unsupported(message));
        }
        // SAFETY: the device context is never closed.
        let (ops, vectors) = unsafe { ((*context).ops, (*context).num_comp_vectors) };
        let vector = verbs_config.completion_vector;
        if vector >= vectors {
            return Err(Error::unsupported(format!(
                "{} has {vectors} completion vectors; lower the option `completion-vector`",
                port.name
            )));
        }
        let (channel, cq, srq, ah, qps) =
            (null_mut(), null_mut(), null_mut(), null_mut(), Vec::new());
        let mut queues =
            Self { port: port.clone(), ops, channel, cq, srq, qps, ah, group: None, armed: false };
        // SAFETY: the device context is never closed, and `drop` frees whatever was created.
        unsafe {
            if verbs_config.sleeps {
                queues.channel =
                    created(api.ibv_create_comp_channel(context), "ibv_create_comp_channel")?;
            }
            let cq = api.ibv_create_cq(context, entries as i32, null_mut(), queues.channel, vector);
            queues.cq = created(cq, "ibv_create_cq")?;
        }
        Ok(queues)
    }

    pub fn create_srq(&mut self, cap: ibv_qp_cap) -> Result<()> {
        let Port { api, pd, ref name, limits, .. } = *self.port;
        if cap.max_recv_wr > limits.max_srq_wr as u32 {
            return Err(Error::unsupported(format!(
                "a shared receive queue of {name} holds at most {} receives; lower the option `receives`",
                limits.max_srq_wr
            )));
        }
        let attr =
            ibv_srq_attr { max_wr: cap.max_recv_wr, max_sge: cap.max_recv_sge, srq_limit: 0 };
        let mut attributes = ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: the pointers are live.
        self.srq = created(unsafe { api.ibv_create_srq(pd, &mut attributes) }, "ibv_create_srq")?;
        Ok(())
    }

    /// Adds a queue pair. Returns the largest message that it can send inline, in bytes.
    pub fn add(&mut self, qp_type: ibv_qp_type, cap: ibv_qp_cap, is_for_data: bool) -> Result<u32> {
        let most = self.port.limits.max_qp_wr as u32;
        if cap.max_send_wr.max(cap.max_recv_wr) > most {
            let message = format!(
                "a queue pair of {} holds at most {most} work requests; lower `window`",
                self.port.name
            );
            return Err(Error::unsupported(message));
        }
        let mut attributes = ibv_qp_init_attr {
            send_cq: self.cq,
            recv_cq: self.cq,
            srq: if is_for_data { self.srq } else { null_mut() },
            cap,
            qp_type,
            ..Default::default()
        };
        // SAFETY: the pointers are live.
        let qp = unsafe { self.port.api.ibv_create_qp(self.port.pd, &mut attributes) };
        if qp.is_null() {
            return Err(self.refusal(cap, io::Error::last_os_error()));
        }
        self.qps.push(qp);
        Ok(attributes.cap.max_inline_data)
    }

    /// The error for a queue pair that could not be created. mlx5's `max_qp_wr` counts blocks of 64
    /// bytes, and one work request takes several, so a queue within that limit can still be too long.
    fn refusal(&self, cap: ibv_qp_cap, error: io::Error) -> Error {
        let is_too_large = error.raw_os_error() == Some(libc::EINVAL);
        let error = failure("ibv_create_qp", error);
        if !is_too_large {
            return error;
        }
        error.with_advice(format!(
            "{} may not hold {} sends with {} inline bytes each in one queue pair; lower `window` or \
             the option `inline`, or raise the option `qps`",
            self.port.name, cap.max_send_wr, cap.max_inline_data
        ))
    }

    /// Lets the first queue pair receive a group's datagrams.
    pub fn attach(&mut self, group: Ipv6Addr, membership: UdpSocket) -> Result<()> {
        let gid = ibv_gid { raw: group.octets() };
        // SAFETY: the pointers are live. RoCE has no LIDs.
        let status = unsafe { self.port.api.ibv_attach_mcast(self.qps[0], &gid, 0) };
        checked(status, "ibv_attach_mcast")?;
        self.group = Some((gid, membership));
        Ok(())
    }

    pub fn number(&self, qp: usize) -> u32 {
        // SAFETY: the queue pair is live.
        unsafe { (*self.qps[qp]).qp_num }
    }

    pub fn modify(
        &self,
        qp: usize,
        mut attributes: ibv_qp_attr,
        mask: ibv_qp_attr_mask,
    ) -> Result<()> {
        // SAFETY: the pointers are live.
        let status =
            unsafe { self.port.api.ibv_modify_qp(self.qps[qp], &mut attributes, mask as i32) };
        checked(
            status,
            match attributes.qp_state {
                IBV_QPS_INIT => "ibv_modify_qp to INIT",
                IBV_QPS_RTR => "ibv_modify_qp to RTR",
                _ => "ibv_modify_qp to RTS",
            },
        )
    }

    pub fn sender(&self, qp: usize) -> Sender {
        Sender {
            post: self.ops.post_send.expect("every provider implements post_send"),
            qp: self.qps[qp],
        }
    }

    /// Posts a list of receives to a queue pair, or to the shared receive queue that it uses.
    ///
    /// # Safety
    /// The memory that `list` refers to must stay valid for as long as the queue pair exists.
    #[inline(always)]
    pub unsafe fn post_receives(&self, qp: usize, list: *mut ibv_recv_wr) -> Result<()> {
        let qp = self.qps[qp];
        // SAFETY: the caller's promise, and the queue pair is live.
        unsafe {
            if (*qp).srq.is_null() {
                let post = self.ops.post_recv.expect("every provider implements post_recv");
                return checked(post(qp, list, &mut null_mut()), "ibv_post_recv");
            }
            let post = self.ops.post_srq_recv.expect("the provider has created an SRQ");
            checked(post(self.srq, list, &mut null_mut()), "ibv_post_srq_recv")
        }
    }

    /// Posts a receive that has no buffer.
    #[inline(always)]
    pub fn post_empty_receive(&self, qp: usize, wr_id: u64) -> Result<()> {
        // SAFETY: the receive refers to no memory.
        unsafe { self.post_receives(qp, &mut ibv_recv_wr { wr_id, ..Default::default() }) }
    }

    /// Polls the completion queue. Returns how many entries of `completions` it filled.
    #[inline(always)]
    pub fn poll(&self, completions: &mut [ibv_wc]) -> Result<usize> {
        let poll = self.ops.poll_cq.expect("every provider implements poll_cq");
        // SAFETY: the provider is given the true length of the array.
        let count = unsafe { poll(self.cq, completions.len() as i32, completions.as_mut_ptr()) };
        usize::try_from(count).map_err(|_| Error::failed(format!("ibv_poll_cq returned {count}")))
    }

    /// Waits for a completion event after an empty poll. The first call only arms the completion queue,
    /// because a completion may arrive before it is armed. The caller then polls once more.
    pub fn sleep(&mut self) -> Result<()> {
        let api = self.port.api;
        if !std::mem::replace(&mut self.armed, true) {
            let request = self.ops.req_notify_cq.expect("every provider implements req_notify_cq");
            // SAFETY: the queue is live.
            return checked(unsafe { request(self.cq, 0) }, "ibv_req_notify_cq");
        }
        // SAFETY: the channel and its descriptor live as long as `self`.
        let descriptor = unsafe { BorrowedFd::borrow_raw((*self.channel).fd) };
        if poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&MAX_SLEEP)) == Ok(1) {
            self.armed = false;
            // SAFETY: an event is waiting, the outputs are live, and the event is acknowledged once.
            unsafe {
                checked(
                    api.ibv_get_cq_event(self.channel, &mut null_mut(), &mut null_mut()),
                    "ibv_get_cq_event",
                )?;
                api.ibv_ack_cq_events(self.cq, 1);
            }
        }
        Ok(())
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        let api = self.port.api;
        // SAFETY: each object is live unless it is null, and is destroyed before the objects that it
        // refers to.
        unsafe {
            self.group.iter().for_each(|(gid, _)| _ = api.ibv_detach_mcast(self.qps[0], gid, 0));
            self.qps.iter().for_each(|&qp| _ = api.ibv_destroy_qp(qp));
            (!self.srq.is_null()).then(|| api.ibv_destroy_srq(self.srq));
            (!self.ah.is_null()).then(|| api.ibv_destroy_ah(self.ah));
            (!self.cq.is_null()).then(|| api.ibv_destroy_cq(self.cq));
            (!self.channel.is_null()).then(|| api.ibv_destroy_comp_channel(self.channel));
        }
    }
}
