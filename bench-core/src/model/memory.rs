//! The kinds of memory that a buffer can have.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::choices;
use super::local_ranks::{LIST_START, LOCAL_RANK};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum MemoryKind {
    Host,
    Huge,
    Pinned,
    Cuda,
    CudaManaged,
    /// From `cuMemCreate` and `cuMemMap`, as in PyTorch's expandable segments.
    CudaVmm,
    /// From a stream-ordered pool, as with `cudaMallocAsync`.
    CudaPool,
    /// An AMD GPU's memory, which only imported results have.
    Rocm,
}

impl MemoryKind {
    /// Whether it is a GPU's own memory. Managed memory is not, because it may migrate to the host.
    pub fn stays_on_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::CudaVmm | Self::CudaPool)
    }
}

/// Which of a side's GPUs provides a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GpuChoice {
    /// The rank's own GPU under a launcher, and otherwise GPU 0.
    Own,
    Number(u16),
    /// The GPU whose number is the local rank.
    LocalRank,
}

/// A kind of memory and, for the kinds that CUDA provides, which of the side's GPUs provides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Memory {
    pub kind: MemoryKind,
    pub gpu: GpuChoice,
}

impl Memory {
    pub const fn of(kind: MemoryKind) -> Self {
        Self { kind, gpu: GpuChoice::Own }
    }

    pub const fn on_gpu(kind: MemoryKind, number: u16) -> Self {
        Self { kind, gpu: GpuChoice::Number(number) }
    }

    /// The GPU's number on a machine's only rank.
    pub fn number(self) -> u16 {
        if let GpuChoice::Number(number) = self.gpu { number } else { 0 }
    }

    /// Whether the data lives on a GPU, and is filled and checked there.
    pub fn on_device(self) -> bool {
        self.kind.stays_on_gpu() || self.kind == MemoryKind::CudaManaged
    }

    pub fn needs_cuda(self) -> bool {
        self.on_device() || self.kind == MemoryKind::Pinned
    }
}

/// This is the spelling in a case's id, which leaves out the number of GPU 0.
impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.gpu {
            GpuChoice::Own | GpuChoice::Number(0) => write!(f, "{}", self.kind),
            GpuChoice::Number(number) => write!(f, "{}@{number}", self.kind),
            GpuChoice::LocalRank => write!(f, "{}@{LOCAL_RANK}", self.kind),
        }
    }
}

impl FromStr for Memory {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, device) = text.split_once('@').map_or((text, None), |(k, d)| (k, Some(d)));
        let mut memory = Self::of(choices::choose("memory kind", kind, MemoryKind::VARIANTS)?);
        if let Some(device) = device {
            if !memory.needs_cuda() {
                let kind = memory.kind;
                return Err(format!("{kind} memory takes no GPU number; for a node, use `numa`"));
            }
            memory.gpu = match device.trim().parse() {
                Ok(number) => GpuChoice::Number(number),
                _ if device.trim().to_lowercase().replace('_', "-") == LOCAL_RANK => {
                    GpuChoice::LocalRank
                }
                _ => return Err(format!("`{device}` is not a GPU number or {LOCAL_RANK}")),
            };
        }
        Ok(memory)
    }
}

impl From<Memory> for String {
    fn from(memory: Memory) -> Self {
        match memory.gpu {
            GpuChoice::Number(number) => format!("{}@{number}", memory.kind),
            GpuChoice::Own | GpuChoice::LocalRank => memory.to_string(),
        }
    }
}

impl TryFrom<String> for Memory {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A pair of values, one for the source and one for the destination.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SrcDst<T> {
    pub source: T,
    pub destination: T,
}

impl<T> SrcDst<T> {
    pub fn same(value: T) -> Self
    where
        T: Copy,
    {
        Self { source: value, destination: value }
    }

    /// Reads `SOURCE:DESTINATION`, or one value for both.
    pub fn parse(text: &str, one: impl Fn(&str) -> Result<T, String>) -> Result<Self, String> {
        if text.contains(LIST_START) {
            return Err(format!(
                "only an option or a variable takes a list by local rank; to list the ranks' GPUs, \
                 set CUDA_VISIBLE_DEVICES={LIST_START}A,B,C}}"
            ));
        }
        let (source, destination) = text.split_once(':').unwrap_or((text, text));
        if destination.contains(':') {
            return Err(format!("`{text}` has more than two parts; write SOURCE:DESTINATION"));
        }
        Ok(Self { source: one(source)?, destination: one(destination)? })
    }

    pub fn both(&self) -> [&T; 2] {
        [&self.source, &self.destination]
    }
}

impl<T> SrcDst<Option<T>> {
    /// Converts each value that is present.
    pub fn try_map<U, E>(
        &self,
        mut convert: impl FnMut(&T) -> Result<U, E>,
    ) -> Result<SrcDst<Option<U>>, E> {
        Ok(SrcDst {
            source: self.source.as_ref().map(&mut convert).transpose()?,
            destination: self.destination.as_ref().map(&mut convert).transpose()?,
        })
    }
}

impl SrcDst<Memory> {
    pub fn has(&self, kind: MemoryKind) -> bool {
        self.source.kind == kind || self.destination.kind == kind
    }

    /// Whether either end is in a GPU's own memory.
    pub fn stays_on_gpu(&self) -> bool {
        self.source.kind.stays_on_gpu() || self.destination.kind.stays_on_gpu()
    }

    pub fn on_device(&self) -> bool {
        self.source.on_device() || self.destination.on_device()
    }
}

impl<T: fmt::Display> fmt::Display for SrcDst<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.source, self.destination)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(text: &str) -> Result<String, String> {
        SrcDst::parse(text, str::parse::<Memory>).map(|pair| pair.to_string())
    }

    #[test]
    fn pairs_have_one_spelling() {
        assert_eq!(pair("CUDA@0").unwrap(), "cuda:cuda");
        assert_eq!(pair("host : cuda_managed@1").unwrap(), "host:cuda-managed@1");
        assert_eq!(pair("host:cuda@{local_rank}").unwrap(), "host:cuda@{local-rank}");
    }

    #[test]
    fn a_worker_can_tell_gpu_0_from_its_own_gpu() {
        for text in ["cuda", "cuda@0", "pinned@3", "cuda@{local-rank}"] {
            assert_eq!(String::from(text.parse::<Memory>().unwrap()), text);
        }
    }

    #[test]
    fn bad_pairs_say_what_to_write() {
        assert!(pair("host@1").unwrap_err().contains("`numa`"));
        assert!(pair("cuda:1").unwrap_err().contains("unknown memory kind `1`"));
        assert!(pair("host:cuda:host").unwrap_err().contains("SOURCE:DESTINATION"));
    }
}
