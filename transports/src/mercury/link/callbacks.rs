//! Runs Mercury's callbacks, and handles the operations that they report as complete.

use std::cell::Cell;
use std::ptr::null_mut;

use bench_core::Result;

use super::{MercuryLink, OnCompletion};
use crate::mercury::class::call;
use crate::mercury::sys::*;

thread_local! {
    /// The link whose callbacks this thread is running, or null.
    static POLLING: Cell<*mut MercuryLink> = const { Cell::new(null_mut()) };
}

/// Does a callback's work on the link that is polling, and keeps an error for that poll to return.
/// Mercury also runs callbacks while a class is being dropped, and those have nothing left to do.
#[inline(always)]
fn on_link(work: impl FnOnce(&mut MercuryLink) -> Result<()>) -> Status {
    // SAFETY: the pointer is set only while `run_callbacks` lends the link. No callback polls, so
    // callbacks do not nest.
    if let Some(link) = unsafe { POLLING.get().as_mut() }
        && let Err(error) = work(link)
    {
        link.failure.get_or_insert(error);
    }
    HG_SUCCESS
}

pub unsafe extern "C" fn requested(handle: Handle) -> Status {
    on_link(|link| link.take_request(handle))
}

/// The callback's argument is an index into the link's `on_completions`.
pub unsafe extern "C" fn ended(info: *const hg_cb_info) -> Status {
    // SAFETY: Mercury keeps `info` valid for the duration of the callback.
    let info = unsafe { &*info };
    on_link(|link| link.take_end(info.arg as usize, info.ret))
}

pub unsafe extern "C" fn responded(info: *const hg_cb_info) -> Status {
    // SAFETY: as in `ended`.
    let status = unsafe { (*info).ret };
    on_link(|link| {
        link.responses -= 1;
        link.class.library.check(status, "a response completed with an error")
    })
}

impl MercuryLink {
    /// Makes progress, and runs the callbacks that are then ready. Returns whether there were any.
    /// Unlike `HG_Progress`, these calls take no lock against other threads.
    #[inline(always)]
    pub(super) fn run_callbacks(&mut self) -> Result<bool> {
        let (library, mut ready) = (self.class.library, 0);
        // SAFETY: the context is live, and so are the outputs. While `POLLING` is set, only the
        // callbacks use the link.
        unsafe {
            let core = (*self.class.context.cast::<hg_context>()).core_context;
            call!(library, HG_Core_event_progress(core, &mut ready))?;
            if ready == 0 {
                return Ok(false);
            }
            POLLING.set(self);
            let status = (library.api.HG_Core_event_trigger)(core, ready, &mut 0);
            POLLING.set(null_mut());
            library.check(status, "HG_Core_event_trigger")?;
        }
        self.failure.take().map_or(Ok(true), Err)
    }

    #[inline(always)]
    fn take_end(&mut self, place: usize, status: Status) -> Result<()> {
        let library = self.class.library;
        library.check(status, "an operation completed with an error")?;
        self.free_indices.push(place);
        match self.on_completions[place] {
            OnCompletion::Completes(request_id) => self.finished.push_back(request_id),
            OnCompletion::Left(request_id) => {
                self.read_behind_puts(OnCompletion::Landed(request_id))?
            }
            OnCompletion::Landed(request_id) => {
                self.announcements_owed += 1;
                self.finished.push_back(request_id);
            }
            OnCompletion::NotificationSent(handle) => self.idle_notifications.push(handle),
            OnCompletion::Pushed(handle, arguments, request_id) => {
                let served = OnCompletion::Served(handle, arguments, request_id);
                self.transfer(HG_BULK_PULL, [Some(arguments.bulk), self.probe], [0, 0], 1, served)?;
            }
            OnCompletion::Served(handle, mut arguments, request_id) => {
                self.conclude(handle, &mut arguments)?;
                self.finished.push_back(request_id);
            }
        }
        Ok(())
    }
}
