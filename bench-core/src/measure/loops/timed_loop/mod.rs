//! One thread's loops. This file has the steps that they share, and the loop for one operation at a
//! time.

mod paced;
mod ping_pong;
mod window;

use std::collections::VecDeque;

use super::in_flight::{InFlight, UNTIMED};
use super::ring::Ring;
use super::sampler::Sampler;
use super::samples::Samples;
use super::watchdog::Watchdog;
use super::{Batch, BatchTime, DynTimedLoop, allocations};
use crate::measure::atomics;
use crate::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use crate::measure::link_config::LinkConfig;
use crate::measure::oob::OobChannel;
use crate::model::case::{Case, Mode, Op};
use crate::model::facts::Facts;
use crate::model::path::DataPath;
use crate::model::record::{Completion, RequestTimes};
use crate::os::clock::Ticks;
use crate::{Error, Result, Side};

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Ping,
    Pong,
    OneAtATime,
    Window,
    /// A window with a `rate` on a link with local completions, where each arrival must be confirmed.
    PacedWindow,
    /// This side starts no operations. It receives messages, or only polls the library.
    Passive,
}

/// How the loop learns that the data has arrived: from the operation's own completion, from a flush,
/// or from the receiver's acknowledgement (a receipt).
#[derive(Clone, Copy, PartialEq)]
enum DeliveryCheck {
    Completion,
    Flush,
    Receipt,
}

pub struct TimedLoop<L: Link> {
    // The link is the first field so that it is dropped first. A library may point into the prepared
    // requests until it is torn down.
    link: L,
    inbound: Ring<L::PreparedRequest>,
    outbound: Ring<L::PreparedRequest>,
    flush: Ring<L::PreparedRequest>,
    in_flight: InFlight,
    sampler: Sampler,
    role: Role,
    delivery_check: DeliveryCheck,
    /// Whether the receiver acknowledges every message, and not only the last of a batch.
    acknowledges_each: bool,
    /// The flushes in flight in a paced window, each with the number of operations that it covers.
    flushes: VecDeque<(RequestId, u64)>,
    window: usize,
    depth: usize,
    /// Whether this side receives a stream of messages. It is false in a ping-pong.
    serves: bool,
    /// This counter and the next three are totals since the loop was created.
    receives_due: u64,
    receipts_sent: u64,
    batches: u64,
    notifications_taken: [u64; Notification::COUNT],
    /// How long the link's device has worked in the timed batches, by its own clock.
    timed_device_ns: u64,
    timed_request_times: Option<RequestTimes>,
}

fn outbound_work(case: &Case, at: usize) -> WorkRequest {
    match case.op {
        Op::Put => WorkRequest::Put { at, announce: case.is_ping_pong() },
        Op::Get => WorkRequest::Get { at },
        Op::Register => WorkRequest::Register { at },
        op if op.is_atomic() => {
            let (compare, operand) = atomics::start_and_operand(case.size);
            WorkRequest::Atomic { at, operand, compare }
        }
        _ => WorkRequest::Send { at },
    }
}

impl<L: Link> TimedLoop<L> {
    pub fn new(mut link: L, config: &LinkConfig) -> Result<Self> {
        let (case, side) = (config.case, config.side);
        let delivery_check = match (link.completion(), case.op) {
            (Completion::Local, Op::Put | Op::Add) => DeliveryCheck::Flush,
            (Completion::Local, op) if op.is_message() => DeliveryCheck::Receipt,
            _ => DeliveryCheck::Completion,
        };
        let role = match (case.is_ping_pong(), side, case.mode) {
            (true, Side::Initiator, _) => Role::Ping,
            (true, Side::Target, _) => Role::Pong,
            _ if !case.posts(side) => Role::Passive,
            _ if case.is_paced_window() && delivery_check != DeliveryCheck::Completion => {
                Role::PacedWindow
            }
            (.., Mode::Bandwidth) => Role::Window,
            _ => Role::OneAtATime,
        };
        let serves = case.op.is_message() && case.posts(side.other()) && !case.is_ping_pong();

        let depth = |wanted: bool| if wanted { config.depth() } else { 0 };
        let receive = |at| {
            if case.op.is_message() {
                WorkRequest::Receive { at }
            } else {
                WorkRequest::Arrival { at }
            }
        };
        let (layout, receives) = (&config.layout, depth(serves || case.is_ping_pong()));
        let inbound = Ring::over_rows(&mut link, 0, layout, receives, receive)?;
        let (send, sends) = (|at| outbound_work(case, at), depth(case.posts(side)));
        let outbound = Ring::over_rows(&mut link, inbound.end_request_id(), layout, sends, send)?;
        let flushes = if delivery_check == DeliveryCheck::Flush { config.flushes() } else { 0 };
        let flush = Ring::new(
            &mut link,
            outbound.end_request_id(),
            std::iter::repeat_n(WorkRequest::Flush, flushes),
        )?;

        let samples = Samples::keeping(case.effort.kept_samples as usize);
        Ok(Self {
            link,
            in_flight: InFlight::new(inbound.end_request_id(), flush.end_request_id(), samples),
            inbound,
            outbound,
            flush,
            sampler: Sampler::new(case.arrivals, crate::os::random::random()?),
            role,
            delivery_check,
            acknowledges_each: case.mode != Mode::Bandwidth || case.is_paced_window(),
            flushes: VecDeque::with_capacity(flushes),
            window: case.window as usize,
            depth: config.depth(),
            serves,
            receives_due: 0,
            receipts_sent: 0,
            batches: 0,
            notifications_taken: [0; Notification::COUNT],
            timed_device_ns: 0,
            timed_request_times: None,
        })
    }

    /// Makes one pass of a waiting loop: polls the link and posts receives.
    #[inline(always)]
    fn turn(&mut self, watchdog: &mut Watchdog) -> Result<()> {
        self.in_flight.poll(&mut self.link, watchdog)?;
        self.in_flight.latest = UNTIMED;
        if self.serves { self.serve() } else { Ok(()) }
    }

    #[inline(always)]
    fn wait(&mut self, watchdog: &mut Watchdog, done: impl Fn(&Self) -> bool) -> Result<()> {
        while !done(self) {
            self.turn(watchdog)?;
        }
        Ok(())
    }

    /// Keeps receives posted, and acknowledges the messages that have arrived.
    #[inline(always)]
    fn serve(&mut self) -> Result<()> {
        loop {
            while self.receipts_sent < self.receipts_due()
                && self.link.notify(Notification::Received)?
            {
                self.receipts_sent += 1;
            }
            let wanted = self.in_flight.received + (self.in_flight.awaited as u64)
                < self.receives_due
                && self.in_flight.awaited < self.depth
                && self.in_flight.is_free(self.inbound.request_id());
            if !wanted || !self.try_receive()? {
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn receipts_due(&self) -> u64 {
        match self.delivery_check {
            DeliveryCheck::Receipt if self.acknowledges_each => self.in_flight.received,
            DeliveryCheck::Receipt => {
                self.batches - u64::from(self.in_flight.received < self.receives_due)
            }
            _ => 0,
        }
    }

    #[inline(always)]
    fn try_receive(&mut self) -> Result<bool> {
        let request_id = self.inbound.request_id();
        match self.inbound.post(&mut self.link, false)? {
            PostStatus::Done => self.in_flight.received += 1,
            PostStatus::Pending => self.in_flight.open(request_id, UNTIMED),
            PostStatus::Busy => return Ok(false),
        }
        Ok(true)
    }

    /// Posts this side's next operation, without timing it.
    #[inline(always)]
    fn post(&mut self, watchdog: &mut Watchdog, more: bool) -> Result<()> {
        while self.try_post(self.outbound.request_id(), UNTIMED, more)? == PostStatus::Busy {
            self.turn(watchdog)?;
        }
        Ok(())
    }

    /// Tries to post this side's next operation, which has this id. Unless `since` is `UNTIMED`, the
    /// time from `since` to its completion is recorded as a sample.
    #[inline(always)]
    fn try_post(&mut self, request_id: RequestId, since: Ticks, more: bool) -> Result<PostStatus> {
        let status = self.outbound.post(&mut self.link, more)?;
        Ok(self.in_flight.note_post(status, request_id, since))
    }

    #[inline(always)]
    fn try_flush(&mut self) -> Result<bool> {
        let request_id = self.flush.request_id();
        let posted = self.flush.post(&mut self.link, false)?;
        if posted == PostStatus::Pending {
            self.in_flight.open(request_id, UNTIMED);
        }
        Ok(posted != PostStatus::Busy)
    }

    #[inline(always)]
    fn drain(&mut self, watchdog: &mut Watchdog) -> Result<()> {
        self.wait(watchdog, |timed_loop| timed_loop.in_flight.posted == 0)
    }

    /// Returns when everything posted so far is at its destination.
    #[inline(always)]
    fn prove_arrival(&mut self, watchdog: &mut Watchdog) -> Result<()> {
        match self.delivery_check {
            DeliveryCheck::Completion => {}
            DeliveryCheck::Receipt => self.take(watchdog, Notification::Received)?,
            DeliveryCheck::Flush => {
                while !self.try_flush()? {
                    self.turn(watchdog)?;
                }
            }
        }
        self.drain(watchdog)
    }

    fn give(&mut self, watchdog: &mut Watchdog, notification: Notification) -> Result<()> {
        while !self.link.notify(notification)? {
            self.turn(watchdog)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn take(&mut self, watchdog: &mut Watchdog, notification: Notification) -> Result<()> {
        self.notifications_taken[notification as usize] += 1;
        let wanted = self.notifications_taken[notification as usize];
        self.wait(watchdog, |timed_loop| timed_loop.link.notifications(notification) >= wanted)
    }

    /// Returns the clock reading from which the iteration is timed, or `UNTIMED` if it is not
    /// sampled. In a paced loop, it first waits until the iteration is due.
    #[inline(always)]
    fn begin(&mut self, watchdog: &mut Watchdog, iteration: impl FnOnce() -> u64) -> Result<Ticks> {
        let now = if self.sampler.times_back_to_back() {
            // One clock reading ends a sample and starts the next. The next sample therefore
            // includes the time to record the previous one.
            match std::mem::replace(&mut self.in_flight.latest, UNTIMED) {
                UNTIMED => self.in_flight.clock.now(),
                latest => latest,
            }
        } else if !self.sampler.sample_due() {
            return Ok(UNTIMED);
        } else if self.sampler.is_paced() {
            return self.wait_until_due(watchdog, iteration());
        } else {
            self.in_flight.clock.now()
        };
        watchdog.at(now, || self.in_flight.progress(&self.link))?;
        Ok(now)
    }

    fn one_at_a_time(&mut self, watchdog: &mut Watchdog, count: u64) -> Result<()> {
        for iteration in 0..count {
            let since = self.begin(watchdog, || iteration)?;
            self.post(watchdog, self.delivery_check == DeliveryCheck::Flush)?;
            self.prove_arrival(watchdog)?;
            self.in_flight.sample(since);
        }
        Ok(())
    }

    fn run_batch(&mut self, batch: &Batch, watchdog: &mut Watchdog) -> Result<BatchTime> {
        self.batches += 1;
        self.inbound.follow(batch.order);
        self.outbound.follow(batch.order);
        if self.serves {
            self.receives_due += batch.count;
            self.serve()?;
        }
        self.give(watchdog, Notification::Ready)?;
        self.take(watchdog, Notification::Ready)?;

        let start = watchdog.clock.now();
        self.sampler.begin(batch, &watchdog.clock, start);
        self.in_flight.latest = UNTIMED;
        let mut added = 0;
        match self.role {
            Role::Ping if self.sampler.is_paced() => self.paced_ping(watchdog, batch.count)?,
            Role::Ping => self.ping(watchdog, batch.count)?,
            Role::Pong => self.pong(watchdog, batch.count)?,
            Role::OneAtATime => self.one_at_a_time(watchdog, batch.count)?,
            Role::Window => added = self.stream(watchdog, batch, start)?,
            Role::PacedWindow => self.paced_window(watchdog, batch.count)?,
            Role::Passive => std::thread::sleep(batch.target_delay),
        }
        let end = watchdog.clock.now() - self.sampler.paused;

        if self.serves {
            self.wait(watchdog, |timed_loop| {
                timed_loop.in_flight.received >= timed_loop.receives_due
                    && timed_loop.receipts_sent == timed_loop.receipts_due()
            })?;
        }
        // A side that is not timed sends `Finished` last, so that the notification cannot arrive
        // while the other side is still timing.
        if matches!(self.role, Role::Pong | Role::Passive) {
            self.take(watchdog, Notification::Finished)?;
            self.give(watchdog, Notification::Finished)?;
        } else {
            self.give(watchdog, Notification::Finished)?;
            self.take(watchdog, Notification::Finished)?;
        }
        Ok(BatchTime { start, end, added })
    }
}

impl<L: Link> DynTimedLoop for TimedLoop<L> {
    fn run(&mut self, batch: &Batch, watchdog: &mut Watchdog) -> Result<BatchTime> {
        self.in_flight.samples.begin_batch(batch);
        let device_ns = self.link.device_ns().unwrap_or_default();
        self.link.begin_batch(batch.order, batch.count)?;
        let before = allocations::on_this_thread();
        let time = self.run_batch(batch, watchdog)?;
        let allocated = allocations::on_this_thread() - before;
        self.link.end_batch()?;
        self.in_flight.samples.end_batch();
        if let Some(times) = self.link.take_request_times().filter(|_| batch.timed) {
            self.timed_request_times = Some(self.timed_request_times.unwrap_or_default() + times);
        }
        if batch.timed {
            self.timed_device_ns += self.link.device_ns().unwrap_or_default() - device_ns;
        }
        if batch.timed && allocated > 0 {
            return Err(Error::failed(format!("the timed loop allocated {allocated} times")));
        }
        if self.in_flight.surprised {
            return Err(Error::failed("the library completed an operation that was not in flight"));
        }
        Ok(time)
    }

    fn idle(&mut self) -> Result<()> {
        self.link.poll(|request_id| self.in_flight.close(request_id))
    }

    fn samples(&self) -> &Samples {
        &self.in_flight.samples
    }

    fn completion(&self) -> Completion {
        let local = self.role == Role::Window && self.delivery_check != DeliveryCheck::Completion;
        if local { Completion::Local } else { Completion::Remote }
    }

    fn needs_long_batches(&self) -> bool {
        self.role == Role::Window && self.link.needs_long_batches()
    }

    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath> {
        self.link.path(peer)
    }

    fn device_ns(&self) -> Option<u64> {
        self.link.device_ns().map(|_| self.timed_device_ns)
    }

    fn request_times(&self) -> Option<RequestTimes> {
        self.timed_request_times
    }

    fn facts(&self) -> Facts {
        self.link.facts()
    }

    fn close(&mut self, peer: &mut OobChannel) -> Result<()> {
        self.link.close(peer)
    }
}
