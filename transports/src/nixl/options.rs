//! The back end's options.

use bench_core::model::options::{OptionSpec, TypedOption, library, text};

use crate::common::{blocks, rendezvous};

/// The plugin whose path putget can read.
pub const UCX: &str = "UCX";
pub const LIBRARY_FILE: &str = "libnixl_capi.so";

pub const LIBRARY: TypedOption<String> = library(LIBRARY_FILE);
pub const PLUGIN: TypedOption<String> =
    text("plugin", UCX, "the NIXL plugin that moves the data, such as UCX or LIBFABRIC");

pub const OPTIONS: &[OptionSpec] =
    &[LIBRARY.spec, PLUGIN.spec, rendezvous::SCHEME.spec, blocks::BLOCK_LIST.spec];
