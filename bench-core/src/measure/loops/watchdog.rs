//! The periodic check that a spinning thread makes. It updates the heartbeat, so that the agent sees
//! progress, and it ends the loop if the other side has disconnected or another thread has failed.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::os::clock::{Clock, Ticks};
use crate::os::heartbeat::Heartbeat;
use crate::{Error, Result};

/// The time between checks. They are rare enough not to affect the 99.99th percentile of an operation
/// that takes less than a microsecond.
const LOOK_EVERY_NS: f64 = 20e6;
const SPINS_PER_CLOCK_READING: u32 = 1024;

#[derive(Clone)]
pub struct Watchdog<'a> {
    pub clock: Clock,
    outside: Option<Outside<'a>>,
    /// The number of spins between clock readings. It is 1 when threads share a core, and then every
    /// spin also yields the core.
    spin_limit: u32,
    spins_left: u32,
    next_look: Ticks,
    progress_seen: u64,
}

#[derive(Clone, Copy)]
struct Outside<'a> {
    heartbeat: &'a Heartbeat,
    peer: BorrowedFd<'a>,
    aborted: &'a AtomicBool,
}

impl<'a> Watchdog<'a> {
    /// `crowded` means that another spinning thread runs on the same core as this one.
    pub fn new(
        heartbeat: &'a Heartbeat,
        peer: BorrowedFd<'a>,
        aborted: &'a AtomicBool,
        crowded: bool,
    ) -> Self {
        let spin_limit = if crowded { 1 } else { SPINS_PER_CLOCK_READING };
        let outside = Some(Outside { heartbeat, peer, aborted });
        Self { outside, spin_limit, spins_left: spin_limit, ..Self::alone() }
    }

    pub fn alone() -> Self {
        let (clock, spin_limit) = (Clock::get(), SPINS_PER_CLOCK_READING);
        Self {
            clock,
            outside: None,
            spin_limit,
            spins_left: spin_limit,
            next_look: 0,
            progress_seen: 0,
        }
    }

    /// Call this in each pass of a waiting loop. `progress` returns any number that grows while work
    /// gets done.
    #[inline(always)]
    pub fn spin(&mut self, progress: impl FnOnce() -> u64) -> Result<()> {
        self.spins_left -= 1;
        if self.spins_left > 0 { Ok(()) } else { self.pause(progress()) }
    }

    #[cold]
    fn pause(&mut self, progress: u64) -> Result<()> {
        self.spins_left = self.spin_limit;
        if self.spin_limit == 1 {
            std::thread::yield_now();
        }
        self.at(self.clock.now(), || progress)
    }

    /// Like `spin`, for a loop that has just read the clock anyway.
    #[inline(always)]
    pub fn at(&mut self, now: Ticks, progress: impl FnOnce() -> u64) -> Result<()> {
        if now < self.next_look { Ok(()) } else { self.look(now, progress()) }
    }

    #[cold]
    fn look(&mut self, now: Ticks, progress: u64) -> Result<()> {
        let first = self.next_look == 0;
        self.next_look = now + self.clock.ticks(LOOK_EVERY_NS) as Ticks;
        let Some(outside) = self.outside else { return Ok(()) };
        if std::mem::replace(&mut self.progress_seen, progress) != progress {
            outside.heartbeat.beat();
        } else if !first && has_hung_up(outside.peer) {
            return Err(Error::abandoned());
        }
        if outside.aborted.load(Ordering::Relaxed) { Err(Error::abandoned()) } else { Ok(()) }
    }
}

fn has_hung_up(socket: BorrowedFd) -> bool {
    let mut watched = [PollFd::from_borrowed_fd(socket, PollFlags::RDHUP)];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
