//! The hardware and software layers that a transfer depends on.

use bench_core::model::case::{Case, Op};
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

/// The variants are ordered from the lowest layer to the highest.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Layer {
    Host,
    Cuda,
    Rdma,
    Registration,
    Verbs,
    Ucx,
    Fabric,
    Mercury,
    Nixl,
}

impl Layer {
    /// The layers that correspond to a back end with a library. Each has the same name as its back
    /// end.
    pub const LIBRARIES: [Self; 6] =
        [Self::Cuda, Self::Verbs, Self::Ucx, Self::Fabric, Self::Mercury, Self::Nixl];

    pub fn of(case: &Case) -> Self {
        match Self::LIBRARIES.into_iter().find(|layer| layer.to_string() == case.transport) {
            Some(Self::Verbs) if case.op == Op::Register => Self::Registration,
            found => found.unwrap_or(Self::Host),
        }
    }
}
