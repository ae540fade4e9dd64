//! What each architecture's ABI says about frames, in DWARF's register numbers.

use instr_runtime::Machine;

pub(super) struct Abi {
    pub stack_pointer: u8,
    pub frame_pointer: u8,
    pub return_address: u8,
    pub program_counter: u8,
    /// The bytes that a call puts on the stack.
    pub pushed_by_call: u8,
    pub instruction_alignment: u64,
}

impl Abi {
    pub fn of(machine: Machine) -> &'static Self {
        match machine {
            Machine::X86_64 => &Self {
                stack_pointer: 7,
                frame_pointer: 6,
                return_address: 16,
                program_counter: 16,
                pushed_by_call: 8,
                instruction_alignment: 1,
            },
            Machine::Aarch64 => &Self {
                stack_pointer: 31,
                frame_pointer: 29,
                return_address: 30,
                program_counter: 32,
                pushed_by_call: 0,
                instruction_alignment: 4,
            },
        }
    }
}
