//! The back end's options.

use bench_core::model::options::{OptionSpec, TypedOption, choice, library, text};
use strum::{EnumString, VariantNames};

use crate::common::{blocks, rendezvous};

pub const AUTO: &str = "auto";

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum BulkHandle {
    EachRpc,
    Once,
}

pub const LIBRARY: TypedOption<String> = library("libmercury.so.2");
pub const PROTOCOL: TypedOption<String> = text(
    "protocol",
    AUTO,
    "a protocol, such as na+sm, ofi+verbs or ucx, or a full address; auto is na+sm within a host, and \
     between hosts the first of ofi+cxi, ofi+verbs, ofi+tcp and ucx that both have",
)
.per_side();

pub const BULK_HANDLE: TypedOption<BulkHandle> = choice(
    "bulk-handle",
    "whether each RPC of a rendezvous carries the bulk handle, or the server gets it once beforehand",
);

pub const OPTIONS: &[OptionSpec] = &[
    LIBRARY.spec,
    PROTOCOL.spec,
    rendezvous::SCHEME.spec,
    BULK_HANDLE.spec,
    blocks::BLOCK_LIST.spec,
];
