//! A pause for a receiver that has caught up with a stream of short messages in shared memory.
//!
//! Polling the empty queue takes from the sender the cache line that it is about to write. During a
//! pause the sender fills the queue undisturbed, which is about 5% faster between distant cores.

use bench_core::Side;
use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::path::DataPath;
use bench_core::os::clock::{Clock, Ticks};

use super::options::{SYNC, WAIT, Wait};
use super::path;

/// A pause lasts as long as the sender has lately needed for this many messages. UCX's queue has room
/// for more than 32 when it is empty, so the sender never has to wait for the pause to end.
const PAUSE_MESSAGES: u64 = 24;
/// This limits the pause after the sender was held up by something else.
const MAX_PAUSE_NS: f64 = 5000.0;

pub struct Backoff {
    /// The clock is there only if the case has pauses.
    clock: Option<Clock>,
    /// The receives of the batch that have not been posted. The pauses end when this is 0, so that none
    /// delays the end of the timing.
    unposted: u64,
    /// When the last pause began, and what `unposted` was then.
    last_pause: (Ticks, u64),
}

impl Backoff {
    /// Whether this side polls for a stream whose sender waits neither for a schedule nor for it.
    pub fn may_apply(case: &Case, side: Side) -> bool {
        let is_stream = case.mode == Mode::Bandwidth && matches!(case.op, Op::Send | Op::Eager);
        let sender_waits = case.rate.is_some() || case.gap.is_some() || SYNC.get(case);
        let polls = !case.posts(side) && WAIT.get(case) != Wait::Event;
        is_stream && polls && !sender_waits && !case.has_blocks()
    }

    /// `path` is that of the stream, if [`Self::may_apply`] holds.
    pub fn new(path: Option<&DataPath>) -> Self {
        let is_short = |path: &DataPath| path::is_by_stores(path) && path.text.contains("short");
        Self { clock: path.is_some_and(is_short).then(Clock::get), unposted: 0, last_pause: (0, 0) }
    }

    pub fn begin_batch(&mut self, receives: u64) {
        self.unposted = if self.clock.is_some() { receives } else { 0 };
        self.last_pause = (self.clock.as_ref().map_or(0, Clock::now), self.unposted);
    }

    #[inline(always)]
    pub fn count_receive(&mut self) {
        self.unposted = self.unposted.saturating_sub(1);
    }

    #[inline(always)]
    pub fn pause_after(&mut self, progressed: bool) {
        if !progressed && self.unposted > 0 && self.unposted < self.last_pause.1 {
            self.pause();
        }
    }

    #[cold]
    fn pause(&mut self) {
        let Some(clock) = &self.clock else { return };
        let now = clock.now();
        let (then, unposted) = std::mem::replace(&mut self.last_pause, (now, self.unposted));
        let length = now.saturating_sub(then) / (unposted - self.unposted) * PAUSE_MESSAGES;
        let end = now + length.min(clock.ticks(MAX_PAUSE_NS) as Ticks);
        while clock.now() < end {
            std::hint::spin_loop();
        }
    }
}

#[cfg(test)]
mod tests {
    use bench_core::model::rate::Rate;

    use super::*;

    #[test]
    fn only_the_receiver_of_an_unpaced_stream_may_pause() {
        let stream = || Case::new("ucx", Op::Send, Mode::Bandwidth, 8);
        assert!(Backoff::may_apply(&stream(), Side::Target));
        assert!(!Backoff::may_apply(&stream(), Side::Initiator));
        let mut synchronous = stream();
        synchronous.options.initiator.insert(SYNC.spec.name.into(), "on".into());
        for case in [
            synchronous,
            Case { mode: Mode::Latency, ..stream() },
            Case { mode: Mode::Completion, ..stream() },
            Case { op: Op::Rendezvous, ..stream() },
            Case { bidirectional: true, ..stream() },
            Case { rate: Some(Rate::PerSecond(1e3)), ..stream() },
        ] {
            assert!(!Backoff::may_apply(&case, Side::Target), "{}", case.id());
        }
    }

    #[test]
    fn only_short_messages_in_shared_memory_pause_and_never_in_the_last_window() {
        let pauses = |path: &str, posted| {
            let mut backoff = Backoff::new(Some(&DataPath::parse(path.to_owned())));
            backoff.begin_batch(100);
            (0..posted).for_each(|_| backoff.count_receive());
            let before = backoff.last_pause;
            backoff.pause_after(false);
            backoff.last_pause != before
        };
        assert!(pauses("eager short over sysv/memory", 99));
        assert!(!pauses("eager short over sysv/memory", 100));
        assert!(!pauses("eager short over sysv/memory", 0));
        assert!(!pauses("eager short over rc_mlx5/mlx5_0:1", 50));
        assert!(!pauses("eager copy-in copy-out over sysv/memory", 50));
    }
}
