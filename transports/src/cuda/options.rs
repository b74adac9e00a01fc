//! The options of the CUDA back end.

use bench_core::model::options::{OptionSpec, TypedOption, choice};
use strum::{EnumString, VariantNames};

use crate::common::{blocks, rendezvous};

#[derive(Clone, Copy, PartialEq, strum::Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum EngineKind {
    Copy,
    Sm,
    Batch,
    Graph,
    Resident,
    Auto,
    Serial,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Timing {
    Host,
    Device,
}

pub const ENGINE: TypedOption<EngineKind> = choice(
    "engine",
    "how to copy: cuMemcpyAsync (copy), a copy kernel (sm), cuMemcpyBatchAsync (batch), a CUDA \
     graph (graph), a kernel that stays on the GPU (resident), or the fastest of these (auto); `blocks` use sm by default, and serial loads them one at a time",
);
pub const TIMING: TypedOption<Timing> =
    choice("timing", "device also reports the time on the GPU, as measured by CUDA events");

pub const OPTIONS: &[OptionSpec] =
    &[ENGINE.spec, TIMING.spec, rendezvous::SCHEME.spec, blocks::BLOCK_LIST.spec];
