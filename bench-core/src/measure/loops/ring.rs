//! A ring of prepared requests that are posted in rotation. Each slot holds one request.

use std::ops::Range;

use crate::Result;
use crate::measure::layout::{Layout, RowOrder};
use crate::measure::link::{Link, PostStatus, RequestId, WorkRequest};

pub struct Ring<S> {
    slots: Vec<S>,
    first_request_id: RequestId,
    /// `ranges` has the slots for each of the layout's two orders, and `current` those of this batch.
    ranges: [Range<usize>; 2],
    current: Range<usize>,
    next: usize,
}

impl<S> Ring<S> {
    pub fn new<L: Link<PreparedRequest = S>>(
        link: &mut L,
        first_request_id: usize,
        works: impl Iterator<Item = WorkRequest>,
    ) -> Result<Self> {
        let first_request_id = first_request_id as RequestId;
        let slots =
            works.zip(first_request_id..).map(|(work, request_id)| link.prepare(work, request_id));
        let slots: Vec<S> = slots.collect::<Result<_>>()?;
        let all = 0..slots.len();
        Ok(Self {
            slots,
            first_request_id,
            ranges: [all.clone(), all.clone()],
            current: all,
            next: 0,
        })
    }

    /// Prepares at least `depth` slots for each of the layout's orders. The number of slots is a
    /// multiple of the order's period, so a slot always uses the same row. A depth of 0 gives an
    /// empty ring.
    pub fn over_rows<L: Link<PreparedRequest = S>>(
        link: &mut L,
        first_request_id: usize,
        layout: &Layout,
        depth: usize,
        work: impl Fn(usize) -> WorkRequest,
    ) -> Result<Self> {
        let length = |order: RowOrder| depth.next_multiple_of(order.period);
        let rows = |order: RowOrder| (0..length(order)).map(move |slot| order.row_at(slot));
        let works = layout.orders().into_iter().flat_map(rows).map(|row| work(layout.rows.at(row)));
        let ring = Self::new(link, first_request_id, works)?;
        let split = length(layout.rotation);
        Ok(Self { ranges: [0..split, split..ring.slots.len()], ..ring })
    }

    /// The first request id after those of this ring.
    pub fn end_request_id(&self) -> usize {
        self.first_request_id as usize + self.slots.len()
    }

    /// Chooses the slots of the next batch. None of them may be in flight.
    pub fn follow(&mut self, order: RowOrder) {
        self.current = self.ranges[order.purpose as usize].clone();
        self.next = self.current.start + order.first;
    }

    /// The id of the request that is posted next.
    #[inline(always)]
    pub fn request_id(&self) -> RequestId {
        self.first_request_id + self.next as RequestId
    }

    #[inline(always)]
    pub fn post<L: Link<PreparedRequest = S>>(
        &mut self,
        link: &mut L,
        more: bool,
    ) -> Result<PostStatus> {
        let posted = link.post(&mut self.slots[self.next], more)?;
        if posted != PostStatus::Busy {
            self.advance(1);
        }
        Ok(posted)
    }

    /// Returns the next request and its id. The caller must post it until the link takes it.
    #[inline(always)]
    pub fn take(&mut self) -> (&mut S, RequestId) {
        let (slot, request_id) = (self.next, self.request_id());
        self.advance(1);
        (&mut self.slots[slot], request_id)
    }

    /// Returns at most `most` of the next requests, up to the ring's end. Call [`Self::advance`] with
    /// the number of them that the link has taken.
    #[inline(always)]
    pub fn upcoming(&mut self, most: u64) -> &mut [S] {
        let count = (self.current.end - self.next).min(most as usize);
        &mut self.slots[self.next..][..count]
    }

    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        let is_at_end = self.next + count == self.current.end;
        self.next = if is_at_end { self.current.start } else { self.next + count };
    }
}
