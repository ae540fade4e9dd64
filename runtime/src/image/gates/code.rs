//! The gates' machine code, by the symbols that every architecture defines.

use super::{Call, Handlers};
use crate::image::arch::address_of;
pub use crate::image::arch::gates::*;

/// The handlers in this module's copy of the runtime.
pub fn handlers() -> Handlers {
    Handlers { routes: routes().map(Into::into), enter: address_of!("instr_enter"), run: address_of!("instr_gate_run") }
}

/// This module's copy of the runtime, to which the functions that gates call return.
pub fn runtime() -> core::ops::Range<usize> {
    address_of!("instr_image")..address_of!("instr_relocations")
}

unsafe extern "C" {
    /// Calls `target` with the call's arguments, and stores what it returns.
    #[link_name = "instr_gate_forward"]
    pub fn forward(call: &mut Call, target: usize, thread: *mut u8);
}
