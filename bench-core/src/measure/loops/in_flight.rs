//! Tracks which requests are in flight, and when each was started.

use super::samples::Samples;
use super::watchdog::Watchdog;
use crate::Result;
use crate::measure::link::{Link, PostStatus, RequestId};
use crate::os::clock::{Clock, Ticks};

/// A request's state is `FREE`, `UNTIMED`, or the clock reading from which its time is measured.
const FREE: Ticks = 0;
pub const UNTIMED: Ticks = 1;

/// Counters that change together are deliberately not adjacent. If they were, the compiler would
/// update them as one vector. Loading that vector must wait for earlier stores, which in turn wait
/// for the other core's cache.
#[repr(C)]
pub struct InFlight {
    /// The number of this side's own operations in flight.
    pub posted: usize,
    /// The number of receives in flight.
    pub awaited: usize,
    states: Vec<Ticks>,
    /// The number of this side's own operations that have completed.
    pub finished: u64,
    /// Request ids below this value belong to receives.
    inbound: RequestId,
    /// The number of receives that have completed.
    pub received: u64,
    /// Set when the link reports the completion of a request that was not in flight.
    pub surprised: bool,
    /// The clock reading that ended the last sample, or `UNTIMED` if the loop has waited since then.
    pub latest: Ticks,
    pub samples: Samples,
    pub clock: Clock,
}

impl InFlight {
    pub fn new(inbound: usize, all: usize, samples: Samples) -> Self {
        Self {
            states: vec![FREE; all],
            inbound: inbound as RequestId,
            posted: 0,
            awaited: 0,
            received: 0,
            finished: 0,
            surprised: false,
            latest: UNTIMED,
            samples,
            clock: Clock::get(),
        }
    }

    /// Runs the watchdog, and then polls the link and closes the requests that it reports.
    #[inline(always)]
    pub fn poll(&mut self, link: &mut impl Link, watchdog: &mut Watchdog) -> Result<()> {
        watchdog.spin(|| self.progress(link))?;
        link.poll(
            #[inline(always)]
            |request_id| self.close(request_id),
        )
    }

    /// A number that grows while work gets done.
    #[inline(always)]
    pub fn progress(&self, link: &impl Link) -> u64 {
        self.finished + self.received + link.progress()
    }

    /// Records what became of one of this side's own operations. Returns `status` again.
    #[inline(always)]
    pub fn note_post(
        &mut self,
        status: PostStatus,
        request_id: RequestId,
        since: Ticks,
    ) -> PostStatus {
        match status {
            PostStatus::Done => self.finish(since),
            PostStatus::Pending => {
                self.states[request_id as usize] = since;
                self.posted += 1;
            }
            PostStatus::Busy => {}
        }
        status
    }

    #[inline(always)]
    pub fn is_free(&self, request_id: RequestId) -> bool {
        self.states[request_id as usize] == FREE
    }

    #[inline(always)]
    pub fn open(&mut self, request_id: RequestId, since: Ticks) {
        self.states[request_id as usize] = since;
        if request_id < self.inbound { self.awaited += 1 } else { self.posted += 1 }
    }

    #[inline(always)]
    pub fn close(&mut self, request_id: RequestId) {
        match self.states.get_mut(request_id as usize).map(std::mem::take) {
            None | Some(FREE) => self.surprised = true,
            Some(_) if request_id < self.inbound => {
                self.awaited -= 1;
                self.received += 1;
            }
            Some(since) => {
                self.posted -= 1;
                self.finish(since);
            }
        }
    }

    /// Counts one of this side's own operations as complete now.
    #[inline(always)]
    fn finish(&mut self, since: Ticks) {
        self.finished += 1;
        self.sample(since);
    }

    #[inline(always)]
    pub fn sample(&mut self, since: Ticks) {
        if since != UNTIMED {
            self.latest = self.clock.now();
            self.samples.record(self.latest.saturating_sub(since));
        }
    }
}
