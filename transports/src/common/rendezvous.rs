//! putget's own rendezvous protocol, for libraries that have none. It is built from notifications and
//! get or put.
//!
//! With pull, the sender sends `Offered`, and the receiver gets the data and replies `Moved`. With
//! push, the sender sends `Offered`, the receiver replies `Cleared`, and the sender puts the data and
//! sends `Moved`.

use std::collections::VecDeque;

use bench_core::Result;
use bench_core::measure::backend::WithoutEffect;
use bench_core::measure::layout::RowOrder;
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::loops::Connection;
use bench_core::measure::oob::OobChannel;
use bench_core::model::facts::Facts;
use bench_core::model::options::{TypedOption, choice};
use bench_core::model::path::DataPath;
use bench_core::model::record::{Completion, RequestTimes};
use strum::{EnumString, VariantNames};

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum SchemeChoice {
    Auto,
    Pull,
    Push,
}

pub const SCHEME: TypedOption<SchemeChoice> =
    choice("rendezvous", "whether the receiver pulls the data or the sender pushes it");

/// Lists the `rendezvous` option as having no effect, unless the case's messages use a rendezvous.
pub fn without_effect(is_rendezvous: bool) -> Vec<WithoutEffect> {
    Vec::from_iter(
        (!is_rendezvous)
            .then_some((SCHEME.spec.name, "it applies only to messages that go by rendezvous")),
    )
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    Pull,
    Push,
}

impl Scheme {
    pub fn chosen(case: &bench_core::model::case::Case, automatic: Self) -> Self {
        match SCHEME.get(case) {
            SchemeChoice::Auto => automatic,
            SchemeChoice::Pull => Self::Pull,
            SchemeChoice::Push => Self::Push,
        }
    }
}

/// Creates the connection for a link. If a scheme is given, its messages use this rendezvous.
pub fn connect(link: impl Link, scheme: Option<Scheme>, config: &LinkConfig) -> Result<Connection> {
    match scheme {
        Some(scheme) => Connection::new(Rendezvous::new(link, scheme, config.depth())?, config),
        None => Connection::new(link, config),
    }
}

pub struct PreparedRequest {
    request_id: RequestId,
    is_send: bool,
    /// The index in `transfers`, on the side that moves the data.
    transfer: Option<usize>,
}

struct Transfer<S> {
    slot: S,
    in_flight: bool,
}

/// A put that completes locally is known to have arrived only after a flush.
struct Flusher<S> {
    slot: S,
    /// How many transfers the flush in flight covers, counted since the link was created.
    covering: Option<u64>,
    covered: u64,
}

const FLUSH: RequestId = RequestId::MAX;

struct Rendezvous<L: Link> {
    link: L,
    scheme: Scheme,
    transfers: Vec<Transfer<L::PreparedRequest>>,
    flusher: Option<Flusher<L::PreparedRequest>>,
    /// The posted messages whose data this side moves, and those that the other side moves.
    moving: VecDeque<(RequestId, usize)>,
    waiting: VecDeque<RequestId>,
    // These are totals since the link was created.
    sends: u64,
    receives: u64,
    offered: u64,
    cleared: u64,
    started: u64,
    moved_here: u64,
    moved_there: u64,
}

impl<L: Link> Rendezvous<L> {
    fn new(mut link: L, scheme: Scheme, depth: usize) -> Result<Self> {
        let needs_flush = scheme == Scheme::Push && link.completion() == Completion::Local;
        let flush = needs_flush.then(|| link.prepare(WorkRequest::Flush, FLUSH)).transpose()?;
        Ok(Self {
            link,
            scheme,
            transfers: Vec::new(),
            flusher: flush.map(|slot| Flusher { slot, covering: None, covered: 0 }),
            moving: VecDeque::with_capacity(depth),
            waiting: VecDeque::with_capacity(depth),
            sends: 0,
            receives: 0,
            offered: 0,
            cleared: 0,
            started: 0,
            moved_here: 0,
            moved_there: 0,
        })
    }

    #[inline(always)]
    fn announce(&mut self) -> Result<()> {
        while self.offered < self.sends && self.link.notify(Notification::Offered)? {
            self.offered += 1;
        }
        while self.scheme == Scheme::Push
            && self.cleared < self.receives.min(self.link.notifications(Notification::Offered))
            && self.link.notify(Notification::Cleared)?
        {
            self.cleared += 1;
        }
        Ok(())
    }

    /// Starts the next transfer, if the other side is ready for it.
    #[inline(always)]
    fn start_one(&mut self) -> Result<bool> {
        let go_ahead =
            if self.scheme == Scheme::Pull { Notification::Offered } else { Notification::Cleared };
        let ready =
            self.link.notifications(go_ahead).min(self.moved_here + self.moving.len() as u64);
        if self.started >= ready {
            return Ok(false);
        }
        let (_, index) = self.moving[(self.started - self.moved_here) as usize];
        let transfer = &mut self.transfers[index];
        let posted = self.link.post(&mut transfer.slot, self.started + 1 < ready)?;
        transfer.in_flight = posted == PostStatus::Pending;
        self.started += u64::from(posted != PostStatus::Busy);
        Ok(posted != PostStatus::Busy)
    }

    #[inline(always)]
    fn retire(&mut self, completed: &mut impl FnMut(RequestId)) -> Result<()> {
        if let Some(flusher) = &mut self.flusher
            && flusher.covering.is_none()
            && flusher.covered < self.started
        {
            match self.link.post(&mut flusher.slot, false)? {
                PostStatus::Done => flusher.covered = self.started,
                PostStatus::Pending => flusher.covering = Some(self.started),
                PostStatus::Busy => {}
            }
        }
        let landed = self.flusher.as_ref().map_or(self.started, |flusher| flusher.covered);
        while let Some(&(request_id, index)) = self.moving.front()
            && self.moved_here < landed
            && !self.transfers[index].in_flight
            && self.link.notify(Notification::Moved)?
        {
            self.moving.pop_front();
            self.moved_here += 1;
            completed(request_id);
        }
        Ok(())
    }
}

#[deny(clippy::missing_trait_methods)]
impl<L: Link> Link for Rendezvous<L> {
    type PreparedRequest = PreparedRequest;

    fn prepare(&mut self, work: WorkRequest, request_id: RequestId) -> Result<PreparedRequest> {
        let (is_send, transfer) = match (work, self.scheme) {
            (WorkRequest::Send { at }, Scheme::Push) => {
                (true, Some(WorkRequest::Put { at, announce: false }))
            }
            (WorkRequest::Send { .. }, Scheme::Pull) => (true, None),
            (WorkRequest::Receive { at }, Scheme::Pull) => (false, Some(WorkRequest::Get { at })),
            (WorkRequest::Receive { .. }, Scheme::Push) => (false, None),
            _ => return Err(crate::unexpected(work)),
        };
        let index = self.transfers.len();
        if let Some(transfer) = transfer {
            let slot = self.link.prepare(transfer, index as RequestId)?;
            self.transfers.push(Transfer { slot, in_flight: false });
        }
        Ok(PreparedRequest { request_id, is_send, transfer: transfer.map(|_| index) })
    }

    #[inline(always)]
    fn post(&mut self, slot: &mut PreparedRequest, _more: bool) -> Result<PostStatus> {
        match slot.transfer {
            Some(index) => self.moving.push_back((slot.request_id, index)),
            None => self.waiting.push_back(slot.request_id),
        }
        *(if slot.is_send { &mut self.sends } else { &mut self.receives }) += 1;
        self.announce().map(|()| PostStatus::Pending)
    }

    #[inline(always)]
    fn poll(&mut self, mut completed: impl FnMut(RequestId)) -> Result<()> {
        self.link.poll(|request_id| match &mut self.flusher {
            Some(flusher) if request_id == FLUSH => {
                flusher.covered = flusher.covering.take().unwrap_or(flusher.covered);
            }
            _ => self.transfers[request_id as usize].in_flight = false,
        })?;
        self.announce()?;
        loop {
            let started = self.start_one()?;
            self.retire(&mut completed)?;
            if !started {
                break;
            }
        }
        while !self.waiting.is_empty()
            && self.moved_there < self.link.notifications(Notification::Moved)
        {
            self.moved_there += 1;
            self.waiting.pop_front().into_iter().for_each(&mut completed);
        }
        Ok(())
    }

    #[inline(always)]
    fn notify(&mut self, notification: Notification) -> Result<bool> {
        self.link.notify(notification)
    }

    #[inline(always)]
    fn notifications(&self, notification: Notification) -> u64 {
        self.link.notifications(notification)
    }

    fn completion(&self) -> Completion {
        Completion::Remote
    }

    fn needs_long_batches(&self) -> bool {
        false
    }

    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath> {
        let scheme = if self.scheme == Scheme::Pull { "pull" } else { "push" };
        Ok(self.link.path(peer)?.with_remark(&format!("putget's rendezvous ({scheme})")))
    }

    fn begin_batch(&mut self, order: RowOrder, count: u64) -> Result<()> {
        self.link.begin_batch(order, count)
    }

    fn end_batch(&mut self) -> Result<()> {
        self.link.end_batch()
    }

    fn device_ns(&self) -> Option<u64> {
        self.link.device_ns()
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

    fn close(&mut self, peer: &mut OobChannel) -> Result<()> {
        self.link.close(peer)
    }
}
