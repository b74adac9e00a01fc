//! The protocol on one connection. The first word of a frame's header has the frame's kind in its low
//! byte, and an offset or a notification number in the rest. TCP preserves order, so responses are
//! matched to requests by position.

use std::collections::VecDeque;
use std::net::TcpStream;

use bench_core::measure::blocks::BlockList;
use bench_core::measure::buffer::Buffer;
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::Op;
use bench_core::model::memory::SrcDst;
use bench_core::model::path::{DataPath, Lane};
use bench_core::model::record::Completion;
use bench_core::os::host;
use bench_core::{Context, Error, Result};

use super::wire::{Frame, Reader, Span, Writer};
use crate::common::arrivals::ArrivalCounter;
use crate::common::blocks::BlockLink;
use crate::common::cpu_atomics;
use crate::placement;

const PUT: u8 = 1;
const ANNOUNCED_PUT: u8 = 2;
const MESSAGE: u8 = 3;
const GET: u8 = 4;
const GOT: u8 = 5;
/// The header also holds the operand and the value to compare with.
const ATOMIC: u8 = 6;
/// The header also holds the fetched value.
const FETCHED: u8 = 7;
const FLUSH: u8 = 8;
const FLUSHED: u8 = 9;
const NOTIFICATION: u8 = 10;

/// How many frames the write queue may hold, beyond those of the operations, before it refuses a
/// notification.
const NOTIFICATION_ROOM: usize = 64;

fn head(kind: u8, number: usize) -> u64 {
    u64::from(kind) | (number as u64) << 8
}

pub struct PreparedRequest(RequestId, Action);

enum Action {
    /// Completes when the kernel has accepted the frame.
    Write(Frame),
    /// Completes when the response arrives. The data of a get then goes to this offset.
    Ask(Frame, usize),
    Receive(Span),
    Arrival,
}

/// What to do when the current payload has been received in full.
enum OnPayloadEnd {
    Nothing,
    Announced,
    Completes(RequestId),
}

pub struct TcpLink {
    stream: TcpStream,
    writer: Writer,
    reader: Reader,
    op: Op,
    size: usize,
    local: SrcDst<usize>,
    extent: usize,
    on_payload_end: OnPayloadEnd,
    receives: VecDeque<(Span, RequestId)>,
    unanswered: VecDeque<(RequestId, usize)>,
    finished: VecDeque<RequestId>,
    notification_limit: usize,
    notifications: [u64; Notification::COUNT],
    taken: ArrivalCounter,
    managed: bool,
    _buffers: SrcDst<Option<Buffer>>,
}

impl TcpLink {
    pub fn new(config: &LinkConfig, stream: TcpStream) -> Result<Self> {
        stream.set_nonblocking(true).context("making a socket non-blocking")?;
        // Leave room for this side's operations and a flush, and for as many responses to the peer's.
        let operations = 2 * (config.depth() + 1);
        Ok(Self {
            stream,
            writer: Writer::new(2 * operations + NOTIFICATION_ROOM),
            reader: Reader::new(config.size()),
            op: config.case.op,
            size: config.size(),
            local: config.addresses(),
            extent: config.layout.rows.extent(),
            on_payload_end: OnPayloadEnd::Nothing,
            receives: VecDeque::with_capacity(operations),
            unanswered: VecDeque::with_capacity(operations),
            finished: VecDeque::with_capacity(operations),
            notification_limit: operations + NOTIFICATION_ROOM,
            notifications: [0; Notification::COUNT],
            taken: ArrivalCounter::default(),
            managed: config.case.memory.on_device(),
            _buffers: config.buffers.clone(),
        })
    }

    /// A row of one of this side's buffers. The offset is checked, because it may come from the peer.
    fn row(&self, buffer: usize, at: usize) -> Result<Span> {
        let aligned = !self.op.is_atomic() || at.is_multiple_of(self.size);
        if buffer == 0 || at + self.size > self.extent || !aligned {
            return Err(Error::failed(format!("the other side asked for the invalid offset {at}")));
        }
        Ok(Span { address: buffer + at, len: self.size })
    }

    fn carrying(&self, kind: u8, at: SrcDst<usize>) -> Result<Frame> {
        let payload = self.row(self.local.source, at.source)?;
        // SAFETY: `_buffers` keeps the row.
        Ok(unsafe { Frame::new(&[head(kind, at.destination)], payload) })
    }

    /// The action for `work`, at these offsets instead of its own.
    #[inline(always)]
    fn action(&self, work: WorkRequest, at: SrcDst<usize>) -> Result<Action> {
        Ok(match work {
            WorkRequest::Put { announce: false, .. } => Action::Write(self.carrying(PUT, at)?),
            WorkRequest::Put { .. } => Action::Write(self.carrying(ANNOUNCED_PUT, at)?),
            WorkRequest::Send { .. } => Action::Write(self.carrying(MESSAGE, at)?),
            WorkRequest::Get { .. } => {
                Action::Ask(Frame::bare(&[head(GET, at.source)]), at.destination)
            }
            WorkRequest::Atomic { operand, compare, .. } => {
                let frame = Frame::bare(&[head(ATOMIC, at.destination), operand, compare]);
                if self.op == Op::Add { Action::Write(frame) } else { Action::Ask(frame, 0) }
            }
            WorkRequest::Flush => Action::Ask(Frame::bare(&[head(FLUSH, 0)]), 0),
            WorkRequest::Receive { .. } => {
                Action::Receive(self.row(self.local.destination, at.destination)?)
            }
            WorkRequest::Arrival { .. } => Action::Arrival,
            WorkRequest::Register { .. } => return Err(crate::unexpected(work)),
        })
    }

    fn answered(&mut self) -> Result<(RequestId, usize)> {
        self.unanswered
            .pop_front()
            .ok_or_else(|| Error::failed("the other side sent an unexpected response"))
    }

    fn land(&mut self, payload: Span, on_payload_end: OnPayloadEnd) {
        self.reader.skip(1);
        self.on_payload_end = on_payload_end;
        // SAFETY: every payload is a row that `_buffers` keeps.
        unsafe { self.reader.expect(payload) };
    }

    /// Handles the next frame header. Returns `false` if it has not arrived, or if it must wait for a
    /// receive to be posted.
    fn dispatch(&mut self, completed: &mut impl FnMut(RequestId)) -> Result<bool> {
        let Some(first) = self.reader.peek(0) else { return Ok(false) };
        let (kind, at) = (first as u8, (first >> 8) as usize);
        match kind {
            PUT => self.land(self.row(self.local.destination, at)?, OnPayloadEnd::Nothing),
            ANNOUNCED_PUT => {
                self.land(self.row(self.local.destination, at)?, OnPayloadEnd::Announced)
            }
            MESSAGE => {
                let Some((row, request_id)) = self.receives.pop_front() else { return Ok(false) };
                self.land(row, OnPayloadEnd::Completes(request_id));
            }
            GOT => {
                let (request_id, at) = self.answered()?;
                self.land(
                    self.row(self.local.destination, at)?,
                    OnPayloadEnd::Completes(request_id),
                );
            }
            ATOMIC => {
                let Some((operand, compare)) = self.reader.peek(1).zip(self.reader.peek(2)) else {
                    return Ok(false);
                };
                self.reader.skip(3);
                let word = self.word(self.local.destination, at)?;
                // SAFETY: `word` checked the address.
                let earlier =
                    unsafe { cpu_atomics::apply(self.op, self.size, word, operand, compare) };
                if self.op != Op::Add {
                    self.writer.push(Frame::bare(&[head(FETCHED, at), earlier]));
                }
            }
            FETCHED => {
                let Some(earlier) = self.reader.peek(1) else { return Ok(false) };
                self.reader.skip(2);
                // SAFETY: `word` checked the address.
                unsafe {
                    cpu_atomics::store(self.size, self.word(self.local.source, at)?, earlier)
                };
                completed(self.answered()?.0);
            }
            _ => {
                self.reader.skip(1);
                match kind {
                    GET => self.writer.push(self.carrying(GOT, SrcDst::same(at))?),
                    FLUSH => self.writer.push(Frame::bare(&[head(FLUSHED, 0)])),
                    FLUSHED => completed(self.answered()?.0),
                    NOTIFICATION if at < Notification::COUNT => self.notifications[at] += 1,
                    _ => {
                        return Err(Error::failed(format!(
                            "a frame has the invalid header {first:#x}"
                        )));
                    }
                }
            }
        }
        Ok(true)
    }

    fn word(&self, buffer: usize, at: usize) -> Result<usize> {
        if !self.op.is_atomic() {
            return Err(Error::failed("the other side sent an unexpected atomic operation"));
        }
        Ok(self.row(buffer, at)?.address)
    }

    /// Handles every frame that has been read. Returns whether there was any.
    fn digest(&mut self, completed: &mut impl FnMut(RequestId)) -> Result<bool> {
        let mut any = false;
        while !self.reader.is_in_payload() {
            match std::mem::replace(&mut self.on_payload_end, OnPayloadEnd::Nothing) {
                OnPayloadEnd::Nothing => {}
                OnPayloadEnd::Announced => self.notifications[Notification::Arrived as usize] += 1,
                OnPayloadEnd::Completes(request_id) => completed(request_id),
            }
            if !self.dispatch(completed)? {
                break;
            }
            any = true;
        }
        Ok(any)
    }
}

impl Link for TcpLink {
    type PreparedRequest = PreparedRequest;

    fn prepare(&mut self, work: WorkRequest, request_id: RequestId) -> Result<PreparedRequest> {
        Ok(PreparedRequest(request_id, self.action(work, SrcDst::same(work.offset()))?))
    }

    #[inline]
    fn post(&mut self, request: &mut PreparedRequest, more: bool) -> Result<PostStatus> {
        let PreparedRequest(request_id, ref action) = *request;
        match *action {
            Action::Write(mut frame) => {
                frame.completes = Some(request_id);
                self.writer.push(frame);
            }
            Action::Ask(frame, at) => {
                self.writer.push(frame);
                self.unanswered.push_back((request_id, at));
            }
            Action::Receive(row) => {
                self.receives.push_back((row, request_id));
                return Ok(PostStatus::Pending);
            }
            Action::Arrival => {
                return Ok(self.taken.next(self.notifications(Notification::Arrived)));
            }
        }
        if !more {
            self.writer.write(&self.stream, &mut self.finished)?;
        }
        Ok(PostStatus::Pending)
    }

    fn poll(&mut self, mut completed: impl FnMut(RequestId)) -> Result<()> {
        // Handle buffered data first, because it may only have been waiting for a receive to be posted.
        if !self.digest(&mut completed)? {
            self.reader.read(&self.stream)?;
            self.digest(&mut completed)?;
        }
        self.writer.write(&self.stream, &mut self.finished)?;
        self.finished.drain(..).for_each(completed);
        Ok(())
    }

    fn notify(&mut self, notification: Notification) -> Result<bool> {
        if self.writer.queued() >= self.notification_limit {
            return Ok(false);
        }
        self.writer.push(Frame::bare(&[head(NOTIFICATION, notification as usize)]));
        self.writer.write(&self.stream, &mut self.finished).map(|()| true)
    }

    fn notifications(&self, notification: Notification) -> u64 {
        self.notifications[notification as usize]
    }

    fn completion(&self) -> Completion {
        Completion::Local
    }

    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath> {
        let address = self.stream.peer_addr().context("reading a socket's address")?.ip();
        let near = self.stream.local_addr().context("reading a socket's address")?.ip();
        // Traffic to one of this host's own addresses never reaches a NIC.
        let is_loopback = address.is_loopback() || host::interface_of(address).is_some();
        let interface = host::interface_of(near).filter(|_| !is_loopback);
        let mut path = match &interface {
            _ if is_loopback => "tcp loopback".into(),
            Some(interface) => format!("tcp on {interface}"),
            None => String::from("tcp"),
        };
        if !self.op.is_message() {
            path += ", served in software by the target";
        }
        if self.managed {
            path += ", managed pages moved to the host";
        }
        let lanes = vec![Lane::new("tcp", interface.as_deref().unwrap_or_default())];
        Ok(placement::with_nics(DataPath { lanes, ..DataPath::new(path) }, peer))
    }
}

impl BlockLink for TcpLink {
    #[inline(always)]
    fn set_blocks(
        &mut self,
        request: &mut PreparedRequest,
        work: WorkRequest,
        blocks: BlockList,
    ) -> Result<()> {
        self.action(work, blocks.offsets(0)).map(|action| request.1 = action)
    }
}
