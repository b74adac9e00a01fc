//! The back end's options.

use bench_core::model::options::{OptionSpec, TypedOption, choice, number, optional_text};
use strum::{EnumString, VariantNames};

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    None,
    Drop,
    Flip,
    Replay,
    Misplace,
    Delay,
    Allocate,
    Error,
    Crash,
    Hang,
    Skip,
    Overflow,
    Overwrite,
    ShortBuffer,
    SwapBlocks,
    Overrun,
}

pub const FAULT: TypedOption<Fault> =
    choice("fault", "the fault to inject into this side's operations").per_side();
pub const AFTER: TypedOption<u64> =
    number("after", [0, u64::MAX], 0, "how many operations succeed before the fault starts")
        .per_side();
pub const SEGMENT: TypedOption<Option<String>> =
    optional_text("segment", "a file to create and map, as libraries do in /dev/shm").per_side();

pub const OPTIONS: &[OptionSpec] = &[FAULT.spec, AFTER.spec, SEGMENT.spec];
