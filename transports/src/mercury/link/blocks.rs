//! Points a transfer at one block, or a rendezvous at a bulk handle whose segments are blocks.

use std::ffi::c_void;
use std::ptr::null_mut;

use bench_core::Result;
use bench_core::measure::blocks::BlockList;
use bench_core::measure::link::WorkRequest;

use super::{Action, MercuryLink, Offer, PreparedRequest};
use crate::common::blocks::BlockLink;
use crate::mercury::class::call;
use crate::mercury::sys::*;

/// The most segments of a bulk handle. Over na+sm, an RPC with this many still fits in one message.
pub const SEGMENTS: usize = 128;

impl MercuryLink {
    /// Replaces the class's bulk handle at this index with one of these blocks.
    fn register_blocks(&mut self, index: usize, sends: bool, blocks: BlockList) -> Result<Handle> {
        let earlier = std::mem::replace(&mut self.class.bulks[index], null_mut());
        // SAFETY: the handle is null, or belongs to a request that has completed.
        unsafe { call!(self.class.library, HG_Bulk_free(earlier)) }?;
        let mut starts = [null_mut(); SEGMENTS];
        for (start, at) in starts.iter_mut().zip(blocks.iter()) {
            let address = if sends {
                self.local.source + at.source
            } else {
                self.local.destination + at.destination
            };
            *start = address as *mut c_void;
        }
        let memory = if sends { self.memory.source } else { self.memory.destination };
        let (starts, lens) = (&mut starts[..blocks.len()], [blocks.size as u64; SEGMENTS]);
        self.class.bulks[index] = self.class.register_segments(starts, &lens, memory)?;
        Ok(self.class.bulks[index])
    }
}

impl BlockLink for MercuryLink {
    fn set_blocks(
        &mut self,
        request: &mut PreparedRequest,
        work: WorkRequest,
        blocks: BlockList,
    ) -> Result<()> {
        if let Action::Transfer { at, .. } = &mut request.action {
            *at = blocks.offsets(0);
            return Ok(());
        }
        let sends = matches!(work, WorkRequest::Send { .. });
        let index = request.own_bulk.ok_or_else(|| crate::unexpected(work))?;
        let bulk = self.register_blocks(index, sends, blocks)?;
        // The n-th list of one side's sends belongs to the n-th list of the other side's receives.
        self.lists[usize::from(sends)] += 1;
        let number = self.lists[usize::from(sends)];
        match &mut request.action {
            Action::Call { arguments, .. } => (arguments.number, arguments.bulk) = (number, bulk),
            Action::Serve(offer) => {
                let len = blocks.len() * blocks.size;
                *offer = Offer { number, bulk: Some(bulk), at: 0, len, ..*offer };
            }
            _ => return Err(crate::unexpected(work)),
        }
        Ok(())
    }
}
