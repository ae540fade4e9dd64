//! The machine code of gates, and where a call keeps its arguments.

use core::arch::global_asm;
use core::mem::offset_of;

use super::address_of;
use crate::image::attach::Attachment;
use crate::image::gates::{self, Call, Gate, Handlers};
use crate::image::thread::{COUNTDOWNS, Thread};
use crate::layout::x86_64::{NUMBER_CARRIER, THREAD_WORD};

pub const REGISTER_ARGUMENTS: usize = 6;
/// The room that each gate's code takes.
pub const CODE_BYTES: usize = 48;
/// Where a gate's code goes on for a call that is to be timed.
pub const TIMED: usize = 17;
/// Where a gate's code goes straight to its target.
pub const BYPASS: usize = 41;

pub const ROUTES: usize = 5;

pub fn routes() -> [usize; ROUTES] {
    [
        address_of!("instr_gate_route"),
        address_of!("instr_gate_test"),
        address_of!("instr_gate_test_any"),
        address_of!("instr_gate_test_all"),
        address_of!("instr_gate_test_some"),
    ]
}

/// The one of [`routes`] at which a function's gate starts.
pub fn route_for(name: &str) -> usize {
    let polls = ["MPI_Test", "MPI_Testany", "MPI_Testall", "MPI_Testsome"];
    polls.iter().position(|&poll| poll == name).map_or(0, |index| index + 1)
}

/// Writes a gate's code in its place. `number` counts from the first function of the module that has the handlers.
pub fn write_code(code: &mut [u8; CODE_BYTES], gate: &Gate, handlers: &Handlers, route: usize, number: u32) {
    let (start, mut length) = (code.as_ptr() as usize, 0);
    let mut emit = |opcode: &[u8], operand: Option<usize>| {
        let end = length + opcode.len() + operand.map_or(0, |_| 4);
        let distance = operand.map(|address| (address.wrapping_sub(start + end) as u32).to_le_bytes());
        code[length..end]
            .iter_mut()
            .zip(opcode.iter().chain(distance.iter().flatten()))
            .for_each(|(to, from)| *to = *from);
        length = end;
    };
    let handlers = core::ptr::from_ref(handlers) as usize;
    emit(&super::ENDBR64, None);
    emit(&[0x4c, 0x8d, 0x1d], Some(core::ptr::from_ref(gate) as usize)); // lea r11, [gate]
    emit(&[0xff, 0x25], Some(handlers + offset_of!(Handlers, routes) + 8 * route)); // jmp [route]
    emit(&super::ENDBR64, None); // TIMED
    emit(&[0xf8], None); // clc: the hook is to count the call
    emit(&[0xff, 0x15], Some(handlers + offset_of!(Handlers, enter))); // call [enter]
    emit(&NUMBER_CARRIER, None);
    emit(&number.to_le_bytes(), None);
    emit(&[0xff, 0x25], Some(handlers + offset_of!(Handlers, run))); // jmp [run]
    emit(&super::ENDBR64, None); // BYPASS
    emit(&[0x41, 0xff, 0x23], None); // jmp [r11], which is the target
}

const _: () = assert!(offset_of!(Gate, target) == 0 && size_of::<Call>().is_multiple_of(16));

global_asm!(
    include_str!("gates.s"),
    include_str!("polls.s"),
    route = sym gates::route,
    run = sym gates::run,
    // With the return address, this keeps the stack aligned.
    FRAME = const size_of::<Call>() + 8,
    STACK_BYTES = const 8 * (Call::MOST_ARGUMENTS - REGISTER_ARGUMENTS),
    registers = const offset_of!(Call, registers),
    vectors = const offset_of!(Call, vectors),
    stack = const offset_of!(Call, stack),
    result = const offset_of!(Call, result),
    THREAD_WORD = const THREAD_WORD,
    COUNTDOWNS = const COUNTDOWNS,
    module_base = const offset_of!(Attachment, countdown_base),
    gate_site = const offset_of!(Gate, site),
    gate_function = const offset_of!(Gate, function),
    open_call = const offset_of!(Thread, parallel.open_call.stack),
    poll_handles = const offset_of!(Thread, parallel.poll.handles),
    poll_result = const offset_of!(Thread, parallel.poll.result),
    poll_word = const offset_of!(Thread, parallel.poll.word),
    poll_status = const offset_of!(Thread, parallel.poll.status),
    poll_status_ignore = const offset_of!(Thread, parallel.poll.status_ignore),
);
