//! The other side's buffer, mapped into this process.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use bench_core::measure::buffer::{Buffer, IpcHandle};
use bench_core::measure::oob::OobChannel;
use bench_core::model::memory::{Memory, MemoryKind, SrcDst};
use bench_core::{Context, Error, Result};
use cudarc::driver::sys::{self, CUipcMem_flags};
use memmap2::MmapRaw;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::descriptors;
use crate::gpu::{Gpu, Pin, PoolAllocation, VmmMapping, call};

/// Lets the other side's library copy from and to this process, if both run on this host. Yama, which
/// Ubuntu turns on, otherwise allows that only to a parent process. Both sides must call this.
pub fn allow_ptrace(peer: &mut OobChannel) -> Result<()> {
    if peer.is_local() {
        let other = libc::c_ulong::from(peer.exchange(&std::process::id())?);
        // SAFETY: the call takes only integers. Without Yama it fails, but is not needed either.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, other, 0, 0, 0) };
        peer.exchange(&())?;
    }
    Ok(())
}

/// The other side's description of one of its buffers.
#[derive(Serialize, Deserialize)]
pub struct RemoteBuffer {
    pub memory: Memory,
    process: u32,
    address: usize,
    len: usize,
    export: IpcHandle,
    /// This process's copy of the descriptor in `export`.
    #[serde(skip)]
    descriptor: Option<OwnedFd>,
}

impl RemoteBuffer {
    /// Sends the description of this side's buffer, if it has one, and returns the other side's.
    pub fn exchange(mine: Option<&Buffer>, peer: &mut OobChannel) -> Result<Option<Self>> {
        peer.require_local("this back end", "transport tcp, ucx or verbs")?;
        let describe = |buffer: &Buffer| {
            let (memory, address, len) = (buffer.memory(), buffer.address(), buffer.len());
            let (process, export) = (std::process::id(), buffer.export()?);
            Ok(Self { memory, process, address, len, export, descriptor: None })
        };
        let mine = mine.map(describe).transpose()?;
        let theirs = peer.exchange(&mine)?;
        let number = |buffer: &Option<Self>| match buffer.as_ref()?.export {
            IpcHandle::Descriptor { descriptor, .. } => Some(descriptor),
            _ => None,
        };
        if number(&mine).or(number(&theirs)).is_none() {
            return Ok(theirs);
        }
        // SAFETY: the descriptor belongs to this side's buffer, which the caller has borrowed.
        let own = number(&mine).map(|number| unsafe { BorrowedFd::borrow_raw(number) });
        let descriptor = descriptors::exchange(own, peer)?;
        Ok(theirs.map(|theirs| Self { descriptor, ..theirs }))
    }

    pub fn exchange_both(
        mine: &SrcDst<Option<Buffer>>,
        peer: &mut OobChannel,
    ) -> Result<SrcDst<Option<Self>>> {
        Ok(SrcDst {
            source: Self::exchange(mine.source.as_ref(), peer)?,
            destination: Self::exchange(mine.destination.as_ref(), peer)?,
        })
    }

    /// Lets `gpu` use a buffer of this same process. Peer access does not cover VMM or pool memory.
    fn share_with(&self, gpu: &'static Gpu) -> Result<()> {
        match self.memory.kind {
            MemoryKind::CudaVmm => gpu.allow_mapping(self.address, self.len),
            MemoryKind::CudaPool => gpu.allow_pool_of(self.address),
            _ => Ok(()),
        }
    }

    /// Returns the GPU that holds the buffer, unless it is hidden from this process.
    pub fn gpu(&self) -> Result<Option<&'static Gpu>> {
        match &self.export {
            IpcHandle::Device { bus_id, .. } | IpcHandle::Descriptor { bus_id, .. } => {
                Gpu::at(bus_id)
            }
            _ => Gpu::of(self.memory).map(Some),
        }
    }
}

pub fn open_export(export: &IpcHandle) -> Result<File> {
    let IpcHandle::File { process, descriptor } = export else {
        return Err(Error::failed("cannot map the buffer: it was not allocated as shared memory"));
    };
    let path = format!("/proc/{process}/fd/{descriptor}");
    let opening = format!("opening the buffer at {path}");
    // The other side chose the path, and must not be able to make this process write to a real file.
    // So the file is first held with `O_PATH`, and opened only once its name shows that it is one of
    // putget's memfds.
    let held = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let held = held.context(&opening)?;
    let path = format!("/proc/self/fd/{}", held.as_raw_fd());
    if std::fs::read_link(&path).context(&opening)? != Path::new("/memfd:putget (deleted)") {
        return Err(Error::failed(format!("{opening}: the file is not a putget buffer")));
    }
    File::options().read(true).write(true).open(&path).context(&opening)
}

/// A mapping of the other side's buffer. The other side frees the buffer only after this side has
/// closed its link, which drops the mapping.
pub struct Mapped {
    address: usize,
    // Fields drop in order, and the pages must be unpinned before they are unmapped.
    _pin: Option<Pin>,
    _mapping: Option<MmapRaw>,
    _import: Option<Box<dyn Send>>,
}

impl Mapped {
    /// Maps a host buffer, and pins it for a GPU if one is given.
    pub fn host(remote: &RemoteBuffer, pin_for: Option<&'static Gpu>) -> Result<Self> {
        if matches!(remote.export, IpcHandle::Private) && remote.process == std::process::id() {
            // The sides are threads of one process, so pinned memory is pinned for both already.
            return Ok(Self { address: remote.address, _pin: None, _mapping: None, _import: None });
        }
        let mapping = MmapRaw::map_raw(&open_export(&remote.export)?);
        let mapping = mapping.context("mapping the other side's buffer")?;
        if mapping.len() < remote.len {
            return Err(Error::failed(format!(
                "the other side's buffer should have {} bytes, but only {} could be mapped",
                remote.len,
                mapping.len()
            )));
        }
        let address = mapping.as_ptr() as usize;
        let pin = pin_for.map(|gpu| Pin::new(gpu, address, mapping.len())).transpose()?;
        Ok(Self { address, _pin: pin, _mapping: Some(mapping), _import: None })
    }

    /// Maps a device buffer for copies by `gpu`.
    pub fn device(remote: &RemoteBuffer, gpu: &'static Gpu) -> Result<Self> {
        fn keep(address: u64, import: impl Send + 'static) -> (usize, Option<Box<dyn Send>>) {
            (address as usize, Some(Box::new(import)))
        }
        let imported = match (&remote.export, &remote.descriptor) {
            _ if remote.process == std::process::id() => {
                remote.share_with(gpu).map(|()| (remote.address, None))
            }
            (IpcHandle::Device { handle, .. }, _) => {
                Ipc::open(handle, gpu).map(|ipc| keep(ipc.address, ipc))
            }
            (IpcHandle::Descriptor { pointer: None, .. }, Some(descriptor)) => {
                VmmMapping::import(gpu, descriptor.as_fd(), remote.len)
                    .map(|mapping| keep(mapping.address, mapping))
            }
            (IpcHandle::Descriptor { pointer: Some(pointer), .. }, Some(descriptor)) => {
                PoolAllocation::import(gpu, descriptor.as_fd(), pointer)
                    .map(|allocation| keep(allocation.address, allocation))
            }
            _ => return Err(Error::failed("the other side's GPU buffer has no CUDA IPC handle")),
        };
        match (imported, &remote.export) {
            (
                Err(error),
                IpcHandle::Device { bus_id, .. } | IpcHandle::Descriptor { bus_id, .. },
            ) if Gpu::at(bus_id)?.is_none() => Err(Error::unsupported(format!(
                "the other side's GPU at {bus_id} is hidden from this side, and its memory \
                     cannot be mapped ({error}); let each rank see all the GPUs, under Slurm with \
                     --gpus-per-node instead of --gpus-per-task"
            ))),
            (imported, _) => imported.map(|(address, import)| Self {
                address,
                _pin: None,
                _mapping: None,
                _import: import,
            }),
        }
    }

    pub fn address(&self) -> usize {
        self.address
    }
}

struct Ipc {
    gpu: &'static Gpu,
    address: u64,
}

impl Ipc {
    fn open(bytes: &[u8], gpu: &'static Gpu) -> Result<Self> {
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        handle.reserved.iter_mut().zip(bytes).for_each(|(to, &from)| *to = from as _);
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let mut address = 0;
        gpu.make_current()?;
        // SAFETY: the driver validates the handle, and the output is a live integer.
        unsafe { call!(cuIpcOpenMemHandle_v2(&mut address, handle, flags)) }?;
        Ok(Self { gpu, address })
    }
}

impl Drop for Ipc {
    fn drop(&mut self) {
        // SAFETY: the address came from `cuIpcOpenMemHandle`, and no copy is using it.
        let _ = self
            .gpu
            .make_current()
            .and_then(|()| unsafe { call!(cuIpcCloseMemHandle(self.address)) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_file_is_not_taken_for_a_buffer() {
        let file = File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).unwrap();
        let export = IpcHandle::File { process: std::process::id(), descriptor: file.as_raw_fd() };
        assert!(open_export(&export).unwrap_err().to_string().ends_with("not a putget buffer"));
    }
}
