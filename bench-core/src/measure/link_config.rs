//! What a back end is given to connect one thread.

use super::buffer::Buffer;
use super::layout::Layout;
use crate::Side;
use crate::model::case::Case;
use crate::model::memory::SrcDst;
use crate::model::options::HasOptions;
use crate::model::side::Settings;

/// The case, the buffers and their layout, for one thread of one side.
pub struct LinkConfig<'a> {
    pub case: &'a Case,
    pub side: Side,
    /// The buffers that this side holds according to [`Case::holds`]. The others are `None`.
    pub buffers: SrcDst<Option<Buffer>>,
    pub layout: Layout,
}

impl HasOptions for LinkConfig<'_> {
    fn options(&self) -> &Settings {
        &self.case.options[self.side]
    }
}

impl LinkConfig<'_> {
    /// The bytes of a message, or with `blocks`, of one block.
    pub fn size(&self) -> usize {
        self.case.size as usize
    }

    /// The maximum number of operations that the loops keep posted at once, and also the maximum
    /// number of receives. One flush may be posted in addition.
    pub fn depth(&self) -> usize {
        // The minimum is 2, so that a message never arrives while no receive is posted.
        self.case.window.max(2) as usize + self.flushes() - 1
    }

    /// The maximum number of flushes that the loops keep posted at once.
    pub(crate) fn flushes(&self) -> usize {
        if self.case.is_paced_window() { 16 } else { 1 }
    }

    /// The addresses of this side's buffers. The address is 0 for a buffer that this side does not
    /// hold.
    pub fn addresses(&self) -> SrcDst<usize> {
        let address = |buffer: &Option<Buffer>| buffer.as_ref().map_or(0, |b| b.address());
        SrcDst {
            source: address(&self.buffers.source),
            destination: address(&self.buffers.destination),
        }
    }
}
