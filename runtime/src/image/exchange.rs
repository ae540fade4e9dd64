//! Changes a word that only the running thread and its signal handlers write.

#[cfg(target_arch = "aarch64")]
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

pub trait ExchangeInThread<T> {
    /// Replaces `from` with `to`, and returns whether the word held that. No handler can come in between, but another
    /// thread could: on x86-64 that saves the lock.
    fn exchange_in_thread(&self, from: T, to: T) -> bool;
}

macro_rules! implement {
    ($atomic:ty, $word:ty, $operand:literal) => {
        impl ExchangeInThread<$word> for $atomic {
            #[cfg(target_arch = "x86_64")]
            #[inline]
            fn exchange_in_thread(&self, from: $word, to: $word) -> bool {
                let found: $word;
                // SAFETY: It touches only the word, in one instruction.
                unsafe {
                    core::arch::asm!(concat!("cmpxchg [{}], ", $operand), in(reg) self.as_ptr(), in(reg) to,
                        inout("rax") from => found, options(nostack));
                }
                found == from
            }

            #[cfg(target_arch = "aarch64")]
            #[inline]
            fn exchange_in_thread(&self, from: $word, to: $word) -> bool {
                self.compare_exchange(from, to, Release, Relaxed).is_ok()
            }
        }
    };
}

implement!(AtomicU32, u32, "{:e}");
implement!(AtomicU64, u64, "{:r}");
