//! The back end's options.

use bench_core::model::options::{OptionSpec, TypedOption, library, text};

use crate::common::{blocks, rendezvous};

pub const AUTO: &str = "auto";

pub const LIBRARY: TypedOption<String> = library("libmercury.so.2");
pub const PROTOCOL: TypedOption<String> = text(
    "protocol",
    AUTO,
    "a protocol, such as na+sm, ofi+verbs or ucx, or a full address; auto is na+sm within a host, and \
     between hosts the first of ofi+cxi, ofi+verbs, ofi+tcp and ucx that both have",
)
.per_side();

pub const OPTIONS: &[OptionSpec] =
    &[LIBRARY.spec, PROTOCOL.spec, rendezvous::SCHEME.spec, blocks::BLOCK_LIST.spec];
