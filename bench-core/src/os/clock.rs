//! The clock: the processor's cycle counter where it is invariant, else the monotonic clock.

use std::sync::LazyLock;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A raw clock reading. [`Clock::nanoseconds`] converts the difference of two readings to time.
pub type Ticks = u64;

#[derive(Clone)]
pub struct Clock {
    counter: quanta::Clock,
    ticks_per_ns: f64,
}

impl Clock {
    pub fn get() -> Self {
        static CALIBRATED: LazyLock<Clock> = LazyLock::new(|| {
            const SPAN: Ticks = 1 << 40;
            let counter = quanta::Clock::new();
            Clock { ticks_per_ns: SPAN as f64 / counter.delta_as_nanos(0, SPAN) as f64, counter }
        });
        CALIBRATED.clone()
    }

    #[inline(always)]
    pub fn now(&self) -> Ticks {
        finish_earlier_instructions();
        self.counter.raw()
    }

    #[inline(always)]
    pub fn nanoseconds(&self, start: Ticks, end: Ticks) -> u64 {
        self.counter.delta_as_nanos(start, end)
    }

    pub fn ticks(&self, nanoseconds: f64) -> f64 {
        nanoseconds * self.ticks_per_ns
    }
}

/// An Arm processor may read its counter long before the instructions ahead of it have run, such as
/// the load that ends a wait. Linux puts the same barrier before its own readings.
#[inline(always)]
#[allow(unsafe_code)]
fn finish_earlier_instructions() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the barrier changes no register and no memory.
    unsafe {
        std::arch::asm!("isb", options(nostack, preserves_flags));
    }
}

/// The CPU time that the calling thread has used.
pub(crate) fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
