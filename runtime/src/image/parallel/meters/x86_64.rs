//! How a call reaches a meter on x86-64.

use core::mem::offset_of;

use super::Call;

pub const REGISTER_ARGUMENTS: usize = 6;

/// A `va_list`. A [`Call`] starts like the register save area that it refers to.
#[repr(C)]
pub struct VariableArguments {
    next_register: u32,
    next_vector: u32,
    stack: usize,
    saved: usize,
}

impl VariableArguments {
    pub fn new(call: &Call, fixed_arguments: usize) -> Self {
        Self {
            next_register: (fixed_arguments * size_of::<usize>()) as u32,
            next_vector: offset_of!(Call, vectors) as u32,
            stack: call.end(),
            saved: core::ptr::from_ref(call) as usize,
        }
    }
}

macro_rules! assembly {
    () => {
        include_str!("x86_64.s")
    };
}
pub(super) use assembly;
