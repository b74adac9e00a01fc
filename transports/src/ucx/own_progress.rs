//! The link for `progress=own`. It progresses the worker only while its own requests are in flight,
//! which shows whether an operation completes without help from the other side's CPU.
//!
//! Notifications sent through UCX would need that help, so they go over a socket instead. None is
//! sent or awaited while the clock runs.

use std::cell::Cell;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use bench_core::measure::layout::RowOrder;
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::oob::OobChannel;
use bench_core::model::facts::Facts;
use bench_core::model::path::DataPath;
use bench_core::model::record::{Completion, RequestTimes};
use bench_core::{Context, Error, Result};

use super::link::UcxLink;
use super::request::PreparedRequest;

pub struct OwnProgressLink {
    link: UcxLink,
    in_flight: usize,
    socket: TcpStream,
    notifications: [Cell<u64>; Notification::COUNT],
}

impl OwnProgressLink {
    pub fn new(link: UcxLink, peer: &mut OobChannel) -> Result<Self> {
        let socket = peer.another_stream()?;
        socket.set_nonblocking(true).context("setting up a socket for notifications")?;
        Ok(Self { link, in_flight: 0, socket, notifications: Default::default() })
    }
}

#[deny(clippy::missing_trait_methods)]
impl Link for OwnProgressLink {
    type PreparedRequest = PreparedRequest;

    fn prepare(&mut self, work: WorkRequest, request_id: RequestId) -> Result<PreparedRequest> {
        self.link.prepare(work, request_id)
    }

    #[inline(always)]
    fn post(&mut self, request: &mut PreparedRequest, more: bool) -> Result<PostStatus> {
        let posted = self.link.post(request, more)?;
        self.in_flight += usize::from(posted == PostStatus::Pending);
        Ok(posted)
    }

    #[inline(always)]
    fn poll(&mut self, mut completed: impl FnMut(RequestId)) -> Result<()> {
        if self.in_flight == 0 {
            return Ok(());
        }
        self.link.poll(|request_id| {
            self.in_flight -= 1;
            completed(request_id);
        })
    }

    fn notify(&mut self, notification: Notification) -> Result<bool> {
        match self.socket.write(&[notification as u8]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            written => written.map(|len| len == 1).map_err(Error::from_socket),
        }
    }

    fn notifications(&self, notification: Notification) -> u64 {
        let mut number = [0];
        // Errors are ignored here, because the loops' watchdog notices when the other side has left.
        if let Ok(1) = (&self.socket).read(&mut number)
            && let Some(count) = self.notifications.get(usize::from(number[0]))
        {
            count.set(count.get() + 1);
        }
        self.notifications[notification as usize].get()
    }

    fn completion(&self) -> Completion {
        self.link.completion()
    }

    fn needs_long_batches(&self) -> bool {
        self.link.needs_long_batches()
    }

    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath> {
        self.link.path(peer)
    }

    fn begin_batch(&mut self, order: RowOrder, count: u64) -> Result<()> {
        self.link.begin_batch(order, count)
    }

    fn take_request_times(&mut self) -> Option<RequestTimes> {
        self.link.take_request_times()
    }

    fn progress(&self) -> u64 {
        self.link.progress()
    }

    fn facts(&self) -> Facts {
        self.link.facts()
    }

    fn end_batch(&mut self) -> Result<()> {
        self.link.end_batch()
    }

    fn device_ns(&self) -> Option<u64> {
        self.link.device_ns()
    }

    fn close(&mut self, peer: &mut OobChannel) -> Result<()> {
        self.link.close(peer)
    }
}
