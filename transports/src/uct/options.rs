//! The options of the UCT back end.

use bench_core::model::options::{
    ADD_PING_PONG, OptionSpec, TypedOption, choice, number, optional_text, text,
};
use strum::{Display, EnumString, VariantNames};

use crate::common::rendezvous::SCHEME;
pub use crate::ucx::{LIBRARY, SEGMENTS};

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum DataLayout {
    Auto,
    Short,
    ShortIov,
    Bcopy,
    Zcopy,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum ReceiveMethod {
    Copy,
    InPlace,
}

pub const TL: TypedOption<String> =
    text("tl", "posix", "the UCT transport, such as sysv, cma, tcp, rc_mlx5 or cuda_ipc");
pub const DEVICE: TypedOption<Option<String>> = optional_text(
    "device",
    "the transport's device, such as memory, eth0 or mlx5_0:1; by default the nearest one",
)
.per_side();
pub const DATA_LAYOUT: TypedOption<DataLayout> = choice(
    "data-layout",
    "the family of UCT calls; auto takes the first of short, bcopy and zcopy that fits",
);
pub const AM_HEADER: TypedOption<usize> = number(
    "am-header",
    [0, 1 << 20],
    8,
    "how many of a message's bytes uct_ep_am_zcopy takes as its header",
)
.in_bytes();
pub const AM_WINDOW: TypedOption<u64> = number(
    "am-window",
    [2, 1 << 20],
    127,
    "how many active messages may be ahead of the receiver's acknowledgements in bandwidth mode",
);
pub const RECEIVE: TypedOption<ReceiveMethod> = choice(
    "receive",
    "whether each active message is copied to the destination or left in UCT's buffer",
);

pub const OPTIONS: &[OptionSpec] = &[
    LIBRARY.spec,
    TL.spec,
    DEVICE.spec,
    DATA_LAYOUT.spec,
    SEGMENTS.spec,
    AM_HEADER.spec,
    AM_WINDOW.spec,
    RECEIVE.spec,
    ADD_PING_PONG.spec,
    SCHEME.spec,
];
