//! The gates' machine code, by the symbols that every architecture defines.

use super::{Call, Handlers};
use crate::image::arch::address_of;
pub use crate::image::arch::gates::*;

/// The handlers in this module's copy of the runtime.
pub fn handlers() -> Handlers {
    Handlers {
        route: address_of!("instr_gate_route").into(),
        enter: address_of!("instr_enter"),
        run: address_of!("instr_gate_run"),
    }
}

/// Where a function returns to when [`forward`] has called it.
pub fn forwarded_return() -> usize {
    address_of!("instr_gate_returned")
}

unsafe extern "C" {
    /// Calls `target` with the call's arguments, and stores what it returns.
    #[link_name = "instr_gate_forward"]
    pub fn forward(call: &mut Call, target: usize, thread: *mut u8);
}
