//! A bare loop over NIXL's C interface, with nothing around it: no verification and no histogram.
//!
//! Each side is a process of its own, which this program starts by running itself with `--bare-nixl`.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::time::Instant;

use anyhow::{Result, ensure};
use bench_core::measure::blocks::{self, BlockTable};
use bench_core::model::case::{Case, Mode, Op};

use crate::matchup::Runner;
use crate::programs::{LENGTH, output};

pub const FLAG: &str = "--bare-nixl";
const MIN_REQUESTS: u64 = 3;

type Handle = *mut c_void;

/// Times writes of one request at a time. The result is named `bare nixl`, followed by the shape.
pub fn runner(
    library: &Path,
    cpus: [usize; 2],
    on_gpu: bool,
    (blocks, size): (u32, u64),
) -> Runner<'_> {
    Box::new(move || {
        let side = |cpu: usize, role: &str, socket: UnixStream| {
            let mut command = Command::new("timeout");
            command.args(["60", "taskset", "-c", &cpu.to_string()]).arg(std::env::current_exe()?);
            command.args([FLAG, role, &on_gpu.to_string(), &blocks.to_string(), &size.to_string()]);
            command.arg(library).env("UCX_NET_DEVICES", "lo").stdin(OwnedFd::from(socket));
            anyhow::Ok(command)
        };
        let (near, far) = UnixStream::pair()?;
        let mut target = side(cpus[1], "target", far)?.spawn()?;
        let printed = output(&mut side(cpus[0], "initiator", near)?);
        target.wait()?;
        let speed = printed?.lines().last().unwrap_or_default().parse()?;
        Ok(vec![(format!("bare nixl {blocks}x{size}"), speed)])
    })
}

/// Sends bytes to the other side, and returns those that it sent.
fn exchange(socket: &mut UnixStream, mine: &[u8]) -> Result<Vec<u8>> {
    socket.write_all(&[&mine.len().to_le_bytes(), mine].concat())?;
    let mut len = [0; 8];
    socket.read_exact(&mut len)?;
    let mut theirs = vec![0; usize::from_le_bytes(len)];
    socket.read_exact(&mut theirs)?;
    Ok(theirs)
}

/// Calls a function that returns a status. Every argument is passed as a 64-bit word.
macro_rules! call {
    (@word $argument:expr) => { usize };
    ($library:expr, $name:ident($($argument:expr),*)) => {{
        let function = $library.get::<unsafe extern "C" fn($(call!(@word $argument)),*) -> c_int>(stringify!($name))?;
        let status = function($($argument as usize),*);
        ensure!(status >= 0, "{} returned {status}", stringify!($name));
        status
    }};
}

fn allocate(on_gpu: bool, len: usize) -> Result<usize> {
    if !on_gpu {
        return Ok(vec![1u8; len + 4096].leak().as_ptr().addr().next_multiple_of(4096));
    }
    let (mut context, mut address) = (0usize, 0usize);
    // SAFETY: the arguments match cuda.h, and the driver is never unloaded.
    unsafe {
        let driver = Box::leak(Box::new(libloading::Library::new("libcuda.so.1")?));
        call!(driver, cuInit(0));
        call!(driver, cuDevicePrimaryCtxRetain(&raw mut context, 0));
        call!(driver, cuCtxSetCurrent(context));
        ensure!(call!(driver, cuMemAlloc_v2(&raw mut address, len)) == 0, "the GPU has no room");
    }
    Ok(address)
}

/// Runs one side. The arguments are those that [`runner`] puts after [`FLAG`].
pub fn run_side(arguments: &[String]) -> Result<()> {
    let [role, on_gpu, blocks, size, library] = arguments else { anyhow::bail!("wrong arguments") };
    let case = Case {
        blocks: blocks.parse()?,
        ..Case::new("nixl", Op::Put, Mode::Completion, size.parse()?)
    };
    let (count, pitch, on_gpu) =
        (case.blocks as usize, blocks::pitch(&case), on_gpu.parse::<bool>()?);
    let (address, memory_type) = (allocate(on_gpu, count * pitch)?, usize::from(on_gpu));
    let mut socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let (name, config, no_args) = (std::ffi::CString::new(role.as_str())?, [0u64; 16], 0);
    let [mut agent, mut params, mut backend, mut list, mut data, mut peer]: [Handle; 6] =
        [null_mut(); 6];
    // SAFETY: the arguments match NIXL's wrapper.h, and the library is never unloaded. The process ends
    // without freeing any object.
    unsafe {
        let nixl = Box::leak(Box::new(libloading::Library::new(library.as_str())?));
        call!(
            nixl,
            nixl_capi_create_configured_agent(name.as_ptr(), config.as_ptr(), &raw mut agent)
        );
        call!(nixl, nixl_capi_create_params(&raw mut params));
        call!(nixl, nixl_capi_create_backend(agent, c"UCX".as_ptr(), params, &raw mut backend));
        call!(nixl, nixl_capi_create_reg_dlist(memory_type, &raw mut list));
        call!(nixl, nixl_capi_reg_dlist_add_desc(list, address, count * pitch, 0, null::<u8>(), 0));
        call!(nixl, nixl_capi_register_mem(agent, list, no_args));
        let mut len = 0usize;
        call!(nixl, nixl_capi_get_local_md(agent, &raw mut data, &raw mut len));
        let theirs = exchange(&mut socket, std::slice::from_raw_parts(data.cast(), len))?;
        call!(nixl, nixl_capi_load_remote_md(agent, theirs.as_ptr(), theirs.len(), &raw mut peer));
        let far =
            usize::from_le_bytes(exchange(&mut socket, &address.to_le_bytes())?[..].try_into()?);

        if role == "target" {
            call!(nixl, nixl_capi_create_notif_map(&raw mut list));
            let progress = nixl.get::<unsafe extern "C" fn(Handle, Handle, usize) -> c_int>(
                "nixl_capi_get_notifs",
            )?;
            socket.set_nonblocking(true)?;
            // The read succeeds when the initiator has ended.
            while socket.read(&mut [0]).is_err() {
                (0..10_000).for_each(|_| _ = progress(agent, list, no_args));
            }
            libc::_exit(0);
        }

        let mut prepared: [Handle; 2] = [null_mut(); 2];
        for (place, (owner, base)) in
            prepared.iter_mut().zip([(c"".as_ptr(), address), (peer.cast(), far)])
        {
            call!(nixl, nixl_capi_create_xfer_dlist(memory_type, &raw mut list));
            for slot in 0..count {
                call!(nixl, nixl_capi_xfer_dlist_add_desc(list, base + slot * pitch, case.size, 0));
            }
            call!(
                nixl,
                nixl_capi_prep_xfer_dlist(agent, owner, list, std::ptr::from_mut(place), no_args)
            );
        }
        let status =
            nixl.get::<unsafe extern "C" fn(Handle, Handle) -> c_int>("nixl_capi_get_xfer_status")?;
        let (table, [local, remote], write) = (BlockTable::of(&case), prepared, 1);
        let transfer = |number| {
            let [from, to] =
                table.list(0, number, 0..count).slots.both().map(|slots| slots.as_ptr());
            let mut request: Handle = null_mut();
            call!(
                nixl,
                nixl_capi_make_xfer_req(
                    agent,
                    write,
                    local,
                    from,
                    count,
                    remote,
                    to,
                    count,
                    &raw mut request,
                    no_args
                )
            );
            let mut state = call!(nixl, nixl_capi_post_xfer_req(agent, request, no_args));
            while state > 0 {
                state = status(agent, request);
            }
            ensure!(state == 0, "a transfer failed with status {state}");
            call!(nixl, nixl_capi_release_xfer_req(agent, request));
            call!(nixl, nixl_capi_destroy_xfer_req(request));
            Ok(())
        };
        (0..2).try_for_each(transfer)?;
        let (start, mut requests) = (Instant::now(), 0);
        while requests < MIN_REQUESTS || start.elapsed() < LENGTH {
            transfer(requests)?;
            requests += 1;
        }
        println!("{}", (requests * case.bytes()) as f64 / start.elapsed().as_secs_f64());
        libc::_exit(0)
    }
}
