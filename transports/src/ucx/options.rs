//! The options of the UCX back end.

use bench_core::model::case::Case;
use bench_core::model::memory::SrcDst;
use bench_core::model::options::{
    OptionSpec, TypedOption, choice, library, number, optional_number, switch, text,
};
use strum::{EnumString, VariantNames};

use crate::common::blocks::BLOCK_LIST;

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Allocator {
    Library,
    User,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum MapMode {
    Blocking,
    Nonblocking,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum ReceiveMethod {
    Post,
    Probe,
    InPlace,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Datatypes {
    Contig,
    Iov,
    #[strum(serialize = "iov:contig")]
    IovToContig,
    #[strum(serialize = "contig:iov")]
    ContigToIov,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Wait {
    Poll,
    Event,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Progress {
    Always,
    Own,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum ThreadMode {
    Serialized,
    Single,
    Multi,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum ErrorHandling {
    None,
    Peer,
}

pub const LIBRARY: TypedOption<String> = library("libucp.so.0");
pub const ALLOCATOR: TypedOption<Allocator> = choice(
    "allocator",
    "who allocates host memory: library is UCX, as in ucx_perftest; user is putget, as in most \
     applications",
);
pub const MAP: TypedOption<MapMode> =
    choice("map", "how ucp_mem_map registers memory; nonblocking lets it register pages on demand");
pub const MEMORY_HANDLE: TypedOption<bool> =
    switch("memory-handle", false, "pass the buffer's memory handle with each operation");
pub const SYNC: TypedOption<bool> =
    switch("sync", false, "complete a tagged send only when a receive has matched it");
pub const WILDCARD: TypedOption<bool> =
    switch("wildcard", false, "let a tagged receive match any tag");
pub const RECEIVE: TypedOption<ReceiveMethod> = choice(
    "receive",
    "how to receive: post posts each receive in advance; probe waits until a tagged message has \
     arrived; in-place leaves am and stream data in UCX's buffers",
);
pub const AM_HEADER: TypedOption<usize> = number(
    "am-header",
    [0, 1 << 20],
    0,
    "the length of each active message's header in bytes, in addition to the message size",
)
.in_bytes();
pub const LAYOUT: TypedOption<Datatypes> = choice(
    "layout",
    "the UCP datatype of a message, either for both ends or as SOURCE:DESTINATION",
);
pub const SEGMENTS: TypedOption<String> =
    text("segments", "1", "the number of equal segments in an iov, or their sizes, as in 512+1k");
pub const STRIDE: TypedOption<Option<usize>> = optional_number(
    "stride",
    [1, 1 << 40],
    "the distance in bytes between the starts of an iov's segments; by default there is no gap",
)
.in_bytes();
pub const SGL: TypedOption<bool> = switch(
    "sgl",
    false,
    "put all of a request's blocks in one call, with the SGL datatype of UCX 1.23",
);
pub const WAIT: TypedOption<Wait> =
    choice("wait", "whether to poll the worker or to sleep until it has an event");
pub const WAKEUP: TypedOption<bool> =
    switch("wakeup", false, "request UCP_FEATURE_WAKEUP without sleeping; wait=event implies it");
pub const PROGRESS: TypedOption<Progress> = choice(
    "progress",
    "when to call ucp_worker_progress: always, or only while this side's own requests are in flight",
);
pub const THREAD_MODE: TypedOption<ThreadMode> =
    choice("thread-mode", "the thread mode of each UCP worker");
pub const ERROR_HANDLING: TypedOption<ErrorHandling> = choice(
    "error-handling",
    "the endpoint's error handling mode; peer turns most shared-memory transports off",
);

pub const OPTIONS: &[OptionSpec] = &[
    LIBRARY.spec,
    ALLOCATOR.spec,
    MAP.spec,
    MEMORY_HANDLE.spec,
    SYNC.spec,
    WILDCARD.spec,
    RECEIVE.spec,
    AM_HEADER.spec,
    LAYOUT.spec,
    SEGMENTS.spec,
    STRIDE.spec,
    SGL.spec,
    BLOCK_LIST.spec,
    WAIT.spec,
    WAKEUP.spec,
    PROGRESS.spec,
    THREAD_MODE.spec,
    ERROR_HANDLING.spec,
];

/// Which ends of a message are an iov.
pub fn iov_ends(case: &Case) -> SrcDst<bool> {
    let has_blocks = case.has_blocks() && case.op.is_message();
    let layout = if has_blocks { Datatypes::Iov } else { LAYOUT.get(case) };
    SrcDst {
        source: matches!(layout, Datatypes::Iov | Datatypes::IovToContig),
        destination: matches!(layout, Datatypes::Iov | Datatypes::ContigToIov),
    }
}
