//! The sliding window of bandwidth mode.

use std::time::Duration;

use super::TimedLoop;
use crate::Result;
use crate::measure::link::{Link, PostStatus, RequestId};
use crate::measure::loops::Batch;
use crate::measure::loops::in_flight::UNTIMED;
use crate::measure::loops::watchdog::Watchdog;
use crate::os::clock::Ticks;

impl<L: Link> TimedLoop<L> {
    /// Runs the batch through the sliding window. Returns the operations that it added to the count.
    pub(super) fn stream(
        &mut self,
        watchdog: &mut Watchdog,
        batch: &Batch,
        start: Ticks,
    ) -> Result<u64> {
        let (clock, mut added) = (watchdog.clock.clone(), 0);
        let is_short = |least| Duration::from_nanos(clock.nanoseconds(start, clock.now())) < least;
        self.slide(watchdog, batch.count)?;
        while batch.least_time.is_some_and(is_short) {
            self.slide(watchdog, batch.count)?;
            added += batch.count;
        }
        self.prove_arrival(watchdog).map(|()| added)
    }

    #[inline(never)]
    fn slide(&mut self, watchdog: &mut Watchdog, count: u64) -> Result<()> {
        let window = self.window;
        // While fewer than this many operations are in flight, another post follows at once.
        let most_before_more = if self.sampler.is_paced() { 0 } else { window - 1 };
        let mut left = count;
        while left > 0 {
            left -= 1;
            let request_id = self.outbound.request_id();
            while self.in_flight.posted >= window || !self.in_flight.is_free(request_id) {
                self.turn(watchdog)?;
            }
            let since = self.begin(watchdog, || count - 1 - left)?;
            let more = left > 0 && self.in_flight.posted < most_before_more;
            let status = loop {
                match self.try_post(request_id, since, more)? {
                    PostStatus::Busy => self.turn(watchdog)?,
                    status => break status,
                }
            };
            let is_idle = status == PostStatus::Done && self.in_flight.posted == 0;
            if is_idle && left > 0 && self.sampler.untimed_ahead() > 0 {
                left -= self.post_while_done(left - 1, most_before_more > 0)?;
            }
        }
        Ok(())
    }

    /// Goes on posting for as long as the link completes each operation at once, but stops before one
    /// that must be timed. Nothing may be in flight. Returns how many it has posted, which is at most
    /// `most`.
    ///
    /// It keeps no count between the posts. The fewer instructions lie between two of them, the more
    /// the CPU can overlap their waits for the other core's cache lines. It is not inlined, so that
    /// it takes no registers from `slide`.
    #[inline(never)]
    fn post_while_done(&mut self, most: u64, more: bool) -> Result<u64> {
        let Self { link, outbound, in_flight, sampler, .. } = self;
        let (mut done, mut status) = (0, PostStatus::Done);
        for request in outbound.upcoming(most.min(sampler.untimed_ahead())) {
            status = link.post(request, more)?;
            if status != PostStatus::Done {
                break;
            }
            done += 1;
        }
        in_flight.finished += done;
        let is_pending = status == PostStatus::Pending;
        if is_pending {
            in_flight.open(outbound.request_id() + done as RequestId, UNTIMED);
        }
        let posted = done + u64::from(is_pending);
        outbound.advance(posted as usize);
        sampler.count_untimed(posted);
        Ok(posted)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Side;
    use crate::measure::layout::Layout;
    use crate::measure::link::{Notification, WorkRequest};
    use crate::measure::link_config::LinkConfig;
    use crate::measure::loops::DynTimedLoop;
    use crate::measure::oob::OobChannel;
    use crate::model::case::{Case, Mode, Op};
    use crate::model::path::DataPath;
    use crate::model::record::Completion;

    const MAX_COUNT: usize = 300;

    /// Answers its posts with `statuses` in turn. A poll completes the newest pending request.
    struct Scripted {
        statuses: Vec<PostStatus>,
        window: usize,
        pending: Vec<RequestId>,
        /// The offset and the `more` of each request that it has taken.
        taken: Vec<(usize, bool)>,
    }

    impl Link for Scripted {
        type PreparedRequest = (usize, RequestId);

        fn prepare(&mut self, work: WorkRequest, id: RequestId) -> Result<(usize, RequestId)> {
            Ok((work.offset(), id))
        }

        fn post(
            &mut self,
            &mut (at, id): &mut (usize, RequestId),
            more: bool,
        ) -> Result<PostStatus> {
            assert!(self.pending.len() < self.window && !self.pending.contains(&id));
            self.statuses.rotate_left(1);
            let status = self.statuses[0];
            self.pending.extend((status == PostStatus::Pending).then_some(id));
            self.taken.extend((status != PostStatus::Busy).then_some((at, more)));
            Ok(status)
        }

        fn poll(&mut self, completed: impl FnMut(RequestId)) -> Result<()> {
            self.pending.pop().into_iter().for_each(completed);
            Ok(())
        }

        fn notify(&mut self, _: Notification) -> Result<bool> {
            Ok(true)
        }

        fn notifications(&self, _: Notification) -> u64 {
            u64::MAX
        }

        fn completion(&self) -> Completion {
            Completion::Remote
        }

        fn path(&mut self, _: &mut OobChannel) -> Result<DataPath> {
            Ok(DataPath::new("a script"))
        }
    }

    proptest! {
        #[test]
        fn a_batch_posts_its_rows_in_order_and_times_its_share(
            statuses in prop::collection::vec(prop_oneof![
                6 => Just(PostStatus::Done), 1 => Just(PostStatus::Pending), 1 => Just(PostStatus::Busy),
            ], 0..30),
            (window, rows) in (1..12usize, 1..9usize),
            (count, sample_every) in (1..=MAX_COUNT, 1..40usize),
        ) {
            let case = Case { window: window as u32, ..Case::new("shm", Op::Put, Mode::Bandwidth, 8) };
            let layout = Layout::new(&case, rows, 0);
            let config =
                LinkConfig { case: &case, side: Side::Initiator, buffers: Default::default(), layout };
            let link = Scripted {
                statuses: [statuses, vec![PostStatus::Done]].concat(),
                window,
                pending: Vec::with_capacity(window),
                taken: Vec::with_capacity(MAX_COUNT),
            };
            let mut timed_loop = TimedLoop::new(link, &config).unwrap();
            let batch = Batch::untimed(count as u64, layout.rotation, sample_every as u64);
            timed_loop.run(&Batch { timed: true, ..batch }, &mut Watchdog::alone()).unwrap();

            let (offsets, more): (Vec<_>, Vec<_>) = timed_loop.link.taken.iter().copied().unzip();
            prop_assert_eq!(offsets, Vec::from_iter((0..count).map(|n| layout.rows.at(n % rows))));
            prop_assert!(!more[count - 1] && (window > 1 || !more.contains(&true)));
            prop_assert_eq!(timed_loop.in_flight.finished, count as u64);
            let samples = timed_loop.samples().histogram.samples();
            prop_assert_eq!(samples, count.div_ceil(sample_every) as u64);
        }
    }
}
