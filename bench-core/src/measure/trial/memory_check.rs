//! Checks that a trial's working set fits in host memory, before any of it is allocated.

use crate::measure::layout::StridedRange;
use crate::measure::observer::CpuShare;
use crate::model::case::Case;
use crate::model::memory::MemoryKind;
use crate::os::memory_limits;
use crate::{Error, Result, Side};

/// The maximum memory that a back end keeps for each buffer of a working set, such as a prepared
/// request.
const DESCRIPTOR_BYTES: u64 = 512;

/// The bytes of host memory that one side needs.
fn bytes(case: &Case, side: Side) -> u64 {
    let rows = StridedRange::of(case, case.buffers() as usize);
    let memory = case.for_buffers_of(side, case.memory);
    let held = case.holds(side).both().map(|&held| held).into_iter().zip(memory.both());
    let each = held.filter(|(held, _)| *held).map(|(_, memory)| {
        let data =
            if memory.on_device() || memory.kind == MemoryKind::Huge { 0 } else { rows.extent() };
        data as u64 + DESCRIPTOR_BYTES * rows.count as u64
    });
    each.sum::<u64>() * u64::from(case.threads)
}

pub fn check(case: &Case, side: Side, shares_machine: bool, share: Option<CpuShare>) -> Result<()> {
    let blocks = if case.has_blocks() { " `blocks`," } else { "" };
    let refuse = |why| {
        Error::unsupported(format!("{why}; lower `size`,{blocks} `working-set` or `threads`"))
    };
    let mine = bytes(case, side);
    let needed = match share {
        // The pairs that run at the same time are already allocating, so free memory is a poor guide.
        // Compare with the total instead.
        Some(CpuShare { among, .. })
            if memory_limits::total()
                .is_some_and(|total| mine.saturating_mul(among.into()) > total / 2) =>
        {
            let whose = format!("the buffers of this host's {among} workers");
            return Err(refuse(format!("{whose} would take more than half of its memory")));
        }
        None if shares_machine => mine + bytes(case, side.other()),
        _ => mine,
    };
    memory_limits::check("the buffers", needed).map_err(refuse)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::case::{Mode, Op};
    use crate::model::memory::SrcDst;

    #[test]
    fn every_thread_and_direction_counts_but_not_the_gpu() {
        let mut case = Case { threads: 3, ..Case::new("shm", Op::Put, Mode::Bandwidth, 1 << 20) };
        let mebibytes = |case: &Case| Side::BOTH.map(|side| bytes(case, side) >> 20);
        assert_eq!(mebibytes(&case), [3, 3]);
        case.bidirectional = true;
        assert_eq!(mebibytes(&case), [6, 6]);
        (case.bidirectional, case.memory) =
            (false, SrcDst::parse("host:cuda", str::parse).unwrap());
        assert_eq!(mebibytes(&case), [3, 0]);
    }
}
