//! The parts of the loops that only cases with a `rate` or a `gap` need.

use super::{DeliveryCheck, TimedLoop};
use crate::Result;
use crate::measure::link::{Link, Notification, PostStatus};
use crate::measure::loops::in_flight::UNTIMED;
use crate::measure::loops::watchdog::Watchdog;
use crate::os::clock::Ticks;

impl<L: Link> TimedLoop<L> {
    /// Waits until an iteration may start, and returns the clock reading from which it is timed.
    #[inline(never)]
    pub(super) fn wait_until_due(
        &mut self,
        watchdog: &mut Watchdog,
        iteration: u64,
    ) -> Result<Ticks> {
        if let Some(scheduled) = self.sampler.scheduled(iteration) {
            let now = self.wait_until(watchdog, scheduled)?;
            self.sampler.started(scheduled, now);
            return Ok(scheduled);
        }
        let start = watchdog.clock.now();
        let now = self.wait_until(watchdog, start + self.sampler.gap.unwrap_or_default())?;
        self.sampler.paused += now - start;
        Ok(now)
    }

    fn wait_until(&mut self, watchdog: &mut Watchdog, due: Ticks) -> Result<Ticks> {
        loop {
            let now = watchdog.clock.now();
            // This wait is not a stall, so the clock itself counts as progress.
            watchdog.at(now, || now)?;
            if now >= due {
                return Ok(now);
            }
            self.turn(watchdog)?;
        }
    }

    /// The loop for a sliding window with a `rate`, on a link whose completions are only local.
    ///
    /// The time of each operation must end when its data has arrived. For messages, the receiver
    /// therefore acknowledges each one. Puts and adds are followed by flushes, and several flushes may
    /// be in flight.
    pub(super) fn paced_window(&mut self, watchdog: &mut Watchdog, count: u64) -> Result<()> {
        let (mut posted, mut flushed, mut arrived) = (0, 0, 0);
        while arrived < count {
            let known = self.known_arrivals(arrived).min(posted);
            let now = watchdog.clock.now();
            for scheduled in (arrived..known).filter_map(|earlier| self.sampler.scheduled(earlier))
            {
                self.in_flight.samples.record(now.saturating_sub(scheduled));
            }
            arrived = known;

            // The warm-up and the verification rounds have no schedule, so everything is due.
            let scheduled = self.sampler.scheduled(posted).unwrap_or(now);
            let is_due = posted < count && now >= scheduled;
            let request_id = self.outbound.request_id();
            let has_room = self.in_flight.posted < self.window + self.flushes.len()
                && self.in_flight.is_free(request_id);
            let has_posted = is_due
                && has_room
                && self.try_post(request_id, UNTIMED, false)? != PostStatus::Busy;
            if has_posted {
                self.sampler.started(scheduled, now);
                posted += 1;
            }

            // When the loop is behind schedule, one flush may cover up to half a window of
            // operations.
            let is_behind =
                has_posted && self.sampler.scheduled(posted).is_none_or(|next| next <= now);
            let may_wait = is_behind && 2 * (posted - flushed) < self.window as u64;
            if self.delivery_check == DeliveryCheck::Flush
                && flushed < posted
                && !may_wait
                && self.flush_up_to(posted)?
            {
                flushed = posted;
            }

            if arrived == posted {
                // Waiting for the schedule is not a stall, so the clock itself counts as progress.
                watchdog.at(now, || now)?;
            }
            self.turn(watchdog)?;
        }
        if self.delivery_check == DeliveryCheck::Receipt {
            self.notifications_taken[Notification::Received as usize] += count;
        }
        self.drain(watchdog)
    }

    /// Posts a flush that covers the batch's first `count` operations, if a flush request is free.
    /// Returns whether it did.
    fn flush_up_to(&mut self, count: u64) -> Result<bool> {
        let request_id = self.flush.request_id();
        let is_free = self.flushes.front().is_none_or(|&(oldest, _)| oldest != request_id);
        let is_posted = is_free && self.try_flush()?;
        if is_posted {
            self.flushes.push_back((request_id, count));
        }
        Ok(is_posted)
    }

    /// Returns how many of the batch's operations are known to have arrived. `arrived` is the
    /// previous count.
    fn known_arrivals(&mut self, mut arrived: u64) -> u64 {
        if self.delivery_check == DeliveryCheck::Receipt {
            return self.link.notifications(Notification::Received)
                - self.notifications_taken[Notification::Received as usize];
        }
        while let Some(&(request_id, covered)) = self.flushes.front()
            && self.in_flight.is_free(request_id)
        {
            self.flushes.pop_front();
            arrived = covered;
        }
        arrived
    }
}
