//! The primitives that a back end implements and the timed loops call. These comments are the
//! contract between the two. [`super::backend`] covers what happens before a link exists.
//!
//! A [`Link`] never runs a benchmark loop itself. On each side, putget uses it in this order:
//!
//! 1. [`Link::prepare`] builds every request that the trial will use.
//! 2. The trial runs batches of operations to verify, warm up and measure. Each batch starts with
//!    [`Link::begin_batch`] and ends with [`Link::end_batch`]. In between, the loop calls
//!    [`Link::post`], [`Link::poll`], [`Link::notify`] and [`Link::notifications`].
//! 3. [`Link::path`] reports which transport carried the data.
//! 4. [`Link::close`] disconnects, and the link is dropped.
//!
//! After a failure, putget neither closes nor drops a link that has started its transfers. It
//! replaces the worker process instead.

use super::layout::RowOrder;
use super::oob::OobChannel;
use crate::Result;
use crate::model::facts::Facts;
use crate::model::path::DataPath;
use crate::model::record::{Completion, RequestTimes};

/// The description of one operation. It is prepared once, before timing starts, and posted many
/// times.
///
/// "Source" and "destination" are the two buffers of [`super::link_config::LinkConfig::buffers`].
/// `at` is a byte offset, which is the same in both of them, and the length is always the case's
/// size. That range lies within the buffers of both sides, so a link does not need to check it.
///
/// A link must deliver messages in the order in which they were sent. The n-th `Receive` has the same
/// offset as the other side's n-th `Send`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkRequest {
    /// Writes from this side's source to the other side's destination. If `announce` is set, the link
    /// must also complete the other side's `Arrival`, once every byte is visible there.
    Put { at: usize, announce: bool },
    /// Completes when a put with `announce`, or an add of a ping-pong, has arrived from the other
    /// side. Until one has arrived, `post` may return [`PostStatus::Busy`].
    Arrival { at: usize },
    /// Reads from the other side's source into this side's destination.
    Get { at: usize },
    /// Sends a message from this side's source. The case's operation selects the protocol, such as
    /// eager or rendezvous.
    Send { at: usize },
    /// Receives a message into this side's destination. Until one has arrived, `post` may return
    /// [`PostStatus::Busy`].
    Receive { at: usize },
    /// Applies the case's atomic operation to a word of the other side's destination. If the
    /// operation fetches the old value, it stores that in this side's source. Only compare-swap uses
    /// `compare`, and for it the word in this side's source holds `operand` before the first post.
    Atomic { at: usize, operand: u64, compare: u64 },
    /// Registers a part of this side's source with the library, and then deregisters it.
    Register { at: usize },
    /// Completes when every put and atomic posted before it has taken effect at the other side.
    Flush,
}

impl WorkRequest {
    /// The request's offset in the buffers. A flush has none, and gives 0.
    pub fn offset(self) -> usize {
        match self {
            Self::Put { at, .. }
            | Self::Arrival { at }
            | Self::Get { at }
            | Self::Send { at }
            | Self::Receive { at }
            | Self::Atomic { at, .. }
            | Self::Register { at } => at,
            Self::Flush => 0,
        }
    }

    /// Whether the request's local buffer is this side's destination, and not its source.
    pub fn uses_destination(self) -> bool {
        matches!(self, Self::Arrival { .. } | Self::Get { .. } | Self::Receive { .. })
    }
}

/// Identifies a prepared request. [`Link::prepare`] receives it, and [`Link::poll`] reports it when
/// the request completes.
pub type RequestId = u32;

/// What happened to a request in [`Link::post`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostStatus {
    /// The request has already completed. `poll` must not report it.
    Done,
    /// The request is in flight. `poll` must report it exactly once, and the loop does not post the
    /// same request again before then.
    Pending,
    /// The link did not accept the request. The loop calls `poll` and posts it again.
    Busy,
}

/// A message without payload, which [`Link::notify`] sends. The receiving link only counts how many
/// of each kind have arrived. Notifications need not stay in order with data operations.
///
/// The timed loops send the first three kinds. The others are for back ends' own protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notification {
    /// This side is ready to start a batch.
    Ready,
    /// This side has received one message, or all the messages of a batch.
    Received,
    /// This side has finished the batch.
    Finished,
    /// An announced put has arrived at its destination.
    Arrived,
    /// In a rendezvous, the sender has a message ready (RTS).
    Offered,
    /// In a rendezvous, the receiver has room for a message (CTS). Some back ends also use it to
    /// return flow-control credits.
    Cleared,
    /// In a rendezvous, the data has been transferred (FIN).
    Moved,
}

impl Notification {
    pub const COUNT: usize = Self::Moved as usize + 1;
}

/// The connection between one thread and its counterpart on the other side.
///
/// `post`, `poll`, `notify` and `notifications` run inside the timed loop. They must not allocate,
/// take a lock or wait for the other side, and they must check every status that the library returns.
/// `prepare`, `path` and `close` are not timed, and may allocate and block.
pub trait Link: Send + 'static {
    /// A request in the library's own form, built in advance so that `post` has little left to do.
    /// Prepared requests are dropped after the link, so the library may keep pointing into them.
    type PreparedRequest: Send;

    /// Builds the request for `work`, without starting it. Whenever this request completes after
    /// `post` returned [`PostStatus::Pending`], `poll` must report `request_id`.
    fn prepare(
        &mut self,
        work: WorkRequest,
        request_id: RequestId,
    ) -> Result<Self::PreparedRequest>;

    /// Starts a prepared request.
    ///
    /// `more` means that another post follows immediately. The link may then hold this request back
    /// in order to submit several at once, but only until the next post without `more` or the next
    /// `poll`.
    fn post(&mut self, request: &mut Self::PreparedRequest, more: bool) -> Result<PostStatus>;

    /// Progresses the library, and calls `completed` once for each pending request that has
    /// completed. putget also calls it between batches, and on a side that posts nothing.
    fn poll(&mut self, completed: impl FnMut(RequestId)) -> Result<()>;

    /// Sends a notification to the other side. Returns `false` if it cannot be sent now, in which
    /// case the caller polls and tries again.
    fn notify(&mut self, notification: Notification) -> Result<bool>;

    /// Returns how many notifications of this kind have arrived since the link was created.
    fn notifications(&self, notification: Notification) -> u64;

    /// Returns what the completion of the case's put, send or add guarantees. If it is
    /// [`Completion::Local`], the loops confirm delivery themselves: with a [`WorkRequest::Flush`]
    /// after puts and adds, and with [`Notification::Received`] after messages. Both sides must
    /// return the same value.
    fn completion(&self) -> Completion;

    /// Returns whether a stream of puts reaches its full speed only with a backlog, in a buffer that
    /// holds many windows. The flush that ends a batch empties that buffer, so the timed part then has
    /// as few batches as possible, and the target starts each of them late. Such a batch may hold more
    /// puts than `begin_batch` has announced.
    fn needs_long_batches(&self) -> bool {
        false
    }

    /// Returns the transport and devices that carried the data, as the library reports them after the
    /// transfers. Both sides call it at the same time, for their first thread, so they may talk over
    /// `peer`. The initiator's path is the one that is recorded.
    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath>;

    /// Returns values that identify the connection, such as QP numbers, for commands that print them.
    fn facts(&self) -> Facts {
        Facts::new()
    }

    /// Called on the thread that is about to run a batch of `count` messages, before the other side
    /// can post any of them. `order` says which buffer row each message uses. The loops already post
    /// the requests whose offsets follow `order`, so a link needs these two arguments only if it
    /// computes the row of a message itself.
    fn begin_batch(&mut self, _order: RowOrder, _count: u64) -> Result<()> {
        Ok(())
    }

    /// Called after each batch, when this side has nothing in flight. It is not timed.
    fn end_batch(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns the total nanoseconds that a device, such as a GPU, has worked for this link, measured
    /// by the device's own clock. Returns `None` unless the case asks for that measurement.
    fn device_ns(&self) -> Option<u64> {
        None
    }

    /// For a case with `blocks`, returns the time that requests have taken on this side since the
    /// last call. `common::blocks` in the `transports` crate implements it for every back end.
    fn take_request_times(&mut self) -> Option<RequestTimes> {
        None
    }

    /// Returns a number that grows while a long request makes progress, so that it does not time out.
    fn progress(&self) -> u64 {
        0
    }

    /// Does the part of the teardown that needs the other side. Both sides call it when nothing is in
    /// flight.
    fn close(&mut self, _peer: &mut OobChannel) -> Result<()> {
        Ok(())
    }
}
