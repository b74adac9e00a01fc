//! Handles the peer's RPCs.

use std::ptr::null_mut;

use bench_core::{Error, Result};

use super::{MercuryLink, Offer, OnCompletion, callbacks};
use crate::common::rendezvous::Scheme;
use crate::mercury::class::call;
use crate::mercury::request::{Arguments, BULK, Direction, KNOWN_BULK, NOTIFICATION};
use crate::mercury::sys::*;

impl MercuryLink {
    /// Responds to a request, unless it is a notification, and frees it. Mercury keeps the handle
    /// until the response has completed.
    #[inline(always)]
    pub(super) fn conclude(&mut self, handle: Handle, arguments: &mut Arguments) -> Result<()> {
        let library = self.class.library;
        arguments.direction = Direction::Free;
        // SAFETY: the handle belongs to a request whose input was decoded into these arguments.
        unsafe {
            if arguments.rpc != NOTIFICATION {
                call!(library, HG_Respond(handle, callbacks::responded, null_mut(), null_mut()))?;
                self.responses += 1;
            }
            call!(library, HG_Free_input(handle, (&raw mut *arguments).cast()))?;
            call!(library, HG_Destroy(handle))
        }
    }

    #[inline(always)]
    pub(super) fn take_request(&mut self, handle: Handle) -> Result<()> {
        let (buffer, direction) = (self.local.destination, Direction::Decode);
        // SAFETY: a request's handle starts with its `hg_info`.
        let rpc = unsafe { (*handle.cast::<hg_info>()).id };
        let extent = if buffer == 0 { 0 } else { self.blank.extent };
        let mut arguments = Arguments { direction, rpc, buffer, extent, ..self.blank };
        // SAFETY: the handle is live, and the link keeps the buffer that a payload is copied to.
        unsafe { call!(self.class.library, HG_Get_input(handle, (&raw mut arguments).cast())) }?;
        match (rpc, self.notifications.get_mut(arguments.number as usize)) {
            (BULK | KNOWN_BULK, _) => {
                if rpc == KNOWN_BULK {
                    arguments.bulk = self.remote.unwrap_or(null_mut());
                }
                self.requests.push_back((handle, arguments));
                self.serve()
            }
            (NOTIFICATION, None) => Err(Error::failed(format!(
                "the other side sent the unknown notification {}",
                arguments.number
            ))),
            (NOTIFICATION, Some(count)) => {
                *count += 1;
                self.conclude(handle, &mut arguments)
            }
            _ => self.conclude(handle, &mut arguments),
        }
    }

    /// Starts the bulk transfer for each posted operation whose request has arrived. RPCs can arrive
    /// out of order, so a request is matched by its number.
    pub(super) fn serve(&mut self) -> Result<()> {
        while let Some(&Offer { number, request_id, bulk, at, len }) = self.offers.front()
            && let Some(place) =
                self.requests.iter().position(|(_, arguments)| arguments.number == number)
            && let Some((handle, arguments)) = self.requests.remove(place)
        {
            self.offers.pop_front();
            let direction = if self.scheme == Scheme::Pull { HG_BULK_PULL } else { HG_BULK_PUSH };
            let on_completion =
                if self.probe.is_some() { OnCompletion::Pushed } else { OnCompletion::Served };
            let on_completion = on_completion(handle, arguments, request_id);
            self.transfer(direction, [Some(arguments.bulk), bulk], [at, at], len, on_completion)?;
        }
        Ok(())
    }
}
