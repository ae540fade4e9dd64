//! How a call reaches a meter on aarch64.

use super::Call;

pub const REGISTER_ARGUMENTS: usize = 8;

/// A `va_list`. Its offsets count back from the ends of the saved registers.
#[repr(C)]
pub struct VariableArguments {
    stack: usize,
    registers_end: usize,
    vectors_end: usize,
    next_register: i32,
    next_vector: i32,
}

impl VariableArguments {
    pub fn new(call: &Call, fixed_arguments: usize) -> Self {
        Self {
            stack: call.end(),
            registers_end: call.registers.as_ptr_range().end as usize,
            vectors_end: call.vectors.as_ptr() as usize + size_of_val(&call.vectors),
            next_register: -(size_of_val(&call.registers[fixed_arguments..]) as i32),
            next_vector: -(size_of_val(&call.vectors) as i32),
        }
    }
}

macro_rules! assembly {
    () => {
        include_str!("aarch64.s")
    };
}
pub(super) use assembly;
