//! The two loops of a ping-pong.
//!
//! Whatever a side does between an arrival and its answer adds to the latency in full. These loops
//! therefore do their own work before they wait, or after they have answered.

use super::TimedLoop;
use crate::Result;
use crate::measure::link::{Link, PostStatus};
use crate::measure::loops::in_flight::UNTIMED;
use crate::measure::loops::watchdog::Watchdog;
use crate::os::clock::Ticks;

impl<L: Link> TimedLoop<L> {
    /// Each answer starts the next round trip.
    pub(super) fn ping(&mut self, watchdog: &mut Watchdog, count: u64) -> Result<()> {
        let mut since = self.begin(watchdog, || 0)?;
        self.post(watchdog, false)?;
        for _ in 1..count {
            let is_due = self.sampler.sample_due();
            let now = self.answer(watchdog, is_due || since != UNTIMED)?;
            if since != UNTIMED {
                self.in_flight.samples.record(now.saturating_sub(since) / 2);
                watchdog.at(now, || self.in_flight.progress(&self.link))?;
            }
            since = if is_due { now } else { UNTIMED };
        }
        self.end_round_trip(watchdog, since, since)
    }

    /// Each round trip waits for its own time to start.
    pub(super) fn paced_ping(&mut self, watchdog: &mut Watchdog, count: u64) -> Result<()> {
        for iteration in 0..count {
            let due = self.begin(watchdog, || iteration)?;
            let sent = self.in_flight.clock.now();
            self.post(watchdog, false)?;
            self.end_round_trip(watchdog, due, sent)?;
        }
        Ok(())
    }

    pub(super) fn pong(&mut self, watchdog: &mut Watchdog, count: u64) -> Result<()> {
        for _ in 0..count {
            self.answer(watchdog, false)?;
        }
        self.drain(watchdog)
    }

    /// Waits for the reply to the message that was `due` and `sent` at these times.
    fn end_round_trip(&mut self, watchdog: &mut Watchdog, due: Ticks, sent: Ticks) -> Result<()> {
        while !self.try_receive()? {
            self.turn(watchdog)?;
        }
        self.wait(watchdog, |timed_loop| timed_loop.in_flight.awaited == 0)?;
        if due != UNTIMED {
            // Only the round trip is halved: time spent behind schedule counts in full.
            let round_trip = self.in_flight.clock.now().saturating_sub(sent);
            self.in_flight.samples.record(sent.saturating_sub(due) + round_trip / 2);
        }
        self.drain(watchdog)
    }

    /// Waits for one message or announced put, and posts this side's own. With `reads_clock`, it
    /// returns the time of the arrival.
    #[inline(always)]
    fn answer(&mut self, watchdog: &mut Watchdog, reads_clock: bool) -> Result<Ticks> {
        let Self { link, inbound, outbound, in_flight, .. } = self;
        let ((arrival, arrival_id), (reply, reply_id)) = (inbound.take(), outbound.take());
        loop {
            match link.post(arrival, false)? {
                PostStatus::Done => break,
                PostStatus::Busy => in_flight.poll(link, watchdog)?,
                PostStatus::Pending => {
                    in_flight.open(arrival_id, UNTIMED);
                    while in_flight.awaited > 0 {
                        in_flight.poll(link, watchdog)?;
                    }
                    break;
                }
            }
        }
        let now = if reads_clock { in_flight.clock.now() } else { UNTIMED };
        while in_flight.posted > 0 {
            in_flight.poll(link, watchdog)?;
        }
        while in_flight.note_post(link.post(reply, false)?, reply_id, UNTIMED) == PostStatus::Busy {
            in_flight.poll(link, watchdog)?;
        }
        Ok(now)
    }
}
