//! Minimal loops that measure the hardware's limits, with no transport library in between.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::hint::{black_box, spin_loop};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::matchup::Runner;
use crate::programs::LENGTH;

fn on_core<T: Send>(cpu: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pinned = || {
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only)?;
        work()
    };
    thread::scope(|scope| scope.spawn(pinned).join()).map_err(|_| anyhow!("a thread panicked"))?
}

/// Starts a thread that spins on a core whenever nothing else needs it. A hypervisor moves a virtual
/// core that goes idle, and the latency between two cores can then change threefold from one launch
/// to the next. The thread keeps yielding, because Linux gives even an idle-priority thread a turn now
/// and then, and would otherwise leave it the core for a whole tick in the middle of a measurement.
pub fn keep_awake(cpu: usize) {
    thread::spawn(move || {
        on_core(cpu, || -> Result<()> {
            let priority = libc::sched_param { sched_priority: 0 };
            // SAFETY: `priority` outlives the call, and the policy applies only to this thread.
            ensure!(unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &priority) } == 0);
            loop {
                thread::yield_now();
            }
        })
    });
}

/// Returns the steps per second, after a warm-up. The clock is read once every `burst` steps.
fn rate(burst: u32, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut rate = 0.0;
    for length in [LENGTH / 5, LENGTH] {
        let (start, mut steps) = (Instant::now(), 0.0);
        while start.elapsed() < length {
            (0..burst).try_for_each(|_| step())?;
            steps += f64::from(burst);
        }
        rate = steps / start.elapsed().as_secs_f64();
    }
    Ok(rate)
}

/// A ping-pong of eight bytes, with one cache line for each direction.
pub fn ping_pong([initiator, target]: [usize; 2]) -> Runner<'static> {
    #[repr(align(4096))]
    #[derive(Default)]
    struct Line(AtomicU64);

    fn wait(line: &AtomicU64, turn: u64) -> u64 {
        loop {
            match line.load(Acquire) {
                seen if seen >= turn => return seen,
                _ => spin_loop(),
            }
        }
    }

    Box::new(move || {
        let (there, back) = (&Line::default().0, &Line::default().0);
        let answer = || {
            for turn in 1.. {
                if wait(there, turn) == u64::MAX {
                    break;
                }
                back.store(turn, Release);
            }
            Ok(())
        };
        let mut turn = 0;
        let round_trip = || {
            turn += 1;
            there.store(turn, Release);
            wait(back, turn);
            Ok(())
        };
        let round_trips = thread::scope(|scope| {
            scope.spawn(|| on_core(target, answer));
            let measured = on_core(initiator, || rate(1000, round_trip));
            there.store(u64::MAX, Release);
            measured
        })?;
        Ok(vec![("bare".into(), 2.0 * 8.0 * round_trips)])
    })
}

pub fn memcpy(cpu: usize, size: usize) -> Runner<'static> {
    let copies = move || {
        let (from, mut to) = (vec![1u8; size], vec![2u8; size]);
        rate(1, || {
            black_box(&mut to).copy_from_slice(black_box(&from));
            Ok(())
        })
    };
    Box::new(move || Ok(vec![("bare".into(), size as f64 * on_core(cpu, copies)?)]))
}

/// Times CUDA copies of 8 bytes, each followed by a stream synchronisation. Each result is named
/// after its source and destination memory.
pub fn cuda_copies(cpu: usize) -> Runner<'static> {
    type Handle = *mut c_void;
    let measure = || {
        // SAFETY: this library is the CUDA driver, and it is never unloaded.
        let driver = Box::leak(Box::new(unsafe { libloading::Library::new("libcuda.so.1") }?));
        macro_rules! function {
            ($name:ident($($kind:ty),*)) => {
                *driver.get::<unsafe extern "C" fn($($kind),*) -> c_int>(stringify!($name).as_bytes())?
            };
        }
        let check = |status: c_int| {
            ensure!(status == 0, "the CUDA driver returned error {status}");
            Ok(())
        };
        let (mut context, mut stream): (Handle, Handle) = Default::default();
        let (mut host, mut device) = (0u64, 0u64);
        // SAFETY: the function types match cuda.h, the output pointers are valid, and every copy
        // stays within its allocations.
        unsafe {
            check(function!(cuInit(c_uint))(0))?;
            check(function!(cuDevicePrimaryCtxRetain(*mut Handle, c_int))(&mut context, 0))?;
            check(function!(cuCtxSetCurrent(Handle))(context))?;
            check(function!(cuStreamCreate(*mut Handle, c_uint))(&mut stream, 1))?;
            check(function!(cuMemAllocHost_v2(*mut u64, usize))(&mut host, 4096))?;
            check(function!(cuMemAlloc_v2(*mut u64, usize))(&mut device, 8192))?;
            let copy = function!(cuMemcpyAsync(u64, u64, usize, Handle));
            let synchronise = function!(cuStreamSynchronize(Handle));
            let mut results = Vec::new();
            for (name, from, to) in [
                ("pinned:cuda", host, device),
                ("cuda:pinned", device, host),
                ("cuda:cuda", device, device + 4096),
            ] {
                let copies = rate(100, || {
                    check(copy(to, from, 8, stream)).and_then(|()| check(synchronise(stream)))
                })?;
                results.push((format!("bare {name}"), 8.0 * copies));
            }
            // Release the context, because even an idle one must not be on the GPU while putget runs.
            check(function!(cuDevicePrimaryCtxRelease_v2(c_int))(0))?;
            Ok(results)
        }
    };
    Box::new(move || on_core(cpu, measure))
}
