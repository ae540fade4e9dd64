//! Names an untimed call on the stack, for samples to find, where no return address does.

use core::mem::MaybeUninit;
use core::ops::Range;

use super::unwind::{Activation, Stack};
use crate::layout::module::{MAX_FUNCTIONS, Traits};

/// A marker is the low half of its own address, so that no copy passes for one, under the complement of the function's
/// number. It is erased when the call ends.
#[inline(always)]
pub fn around<R>(function: u32, call: impl FnOnce() -> R) -> R {
    let mut room = MaybeUninit::<u64>::uninit();
    let marker = room.as_mut_ptr();
    // SAFETY: The memory is this frame's. Only the kernel reads it, so the writes must not be optimised away.
    unsafe {
        marker.write_volatile(u64::from(!function) << 32 | u64::from(marker as u32));
        let result = call();
        marker.write_volatile(0);
        result
    }
}

/// The call that is marked among these addresses of a stack.
pub fn find(stack: &mut impl Stack, addresses: Range<usize>) -> Option<Activation> {
    addresses.step_by(size_of::<usize>()).find_map(|slot| {
        let word = stack.word(slot).filter(|&word| word as u32 == slot as u32)?;
        let function = Some(!(word >> 32) as u32).filter(|&function| function < MAX_FUNCTIONS)?;
        Some(Activation { function: Some(function), traits: Traits::IMPORT, stack_pointer: slot })
    })
}
