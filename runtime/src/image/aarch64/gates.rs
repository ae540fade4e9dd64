//! The machine code of gates, and where a call keeps its arguments.

use core::arch::global_asm;
use core::mem::offset_of;

use crate::image::gates::{self, Call, Gate, Handlers};

pub const REGISTER_ARGUMENTS: usize = 8;
/// The room that each gate's code takes.
pub const CODE_BYTES: usize = 80;
/// Where a gate's code goes on for a call that is to be timed.
pub const TIMED: usize = 16;
/// Where a gate's code goes straight to its target.
pub const BYPASS: usize = 56;
/// Where a gate's code keeps the addresses of the gate and of the handlers.
const GATE: usize = 64;
const HANDLERS: usize = 72;

pub const ROUTES: usize = 1;

pub fn routes() -> [usize; ROUTES] {
    [super::address_of!("instr_gate_route")]
}

/// The one of [`routes`] at which a function's gate starts.
pub fn route_for(_name: &str) -> usize {
    0
}

/// Writes a gate's code in its place. `number` counts from the first function of the module that has the handlers.
pub fn write_code(code: &mut [u8; CODE_BYTES], gate: &Gate, handlers: &Handlers, route: usize, number: u32) {
    const BR_X16: u32 = 0xd61f_0200;
    let literal = |register: u32, at: usize, of: usize| 0x5800_0000 | ((of - at) as u32 / 4) << 5 | register;
    let handler = |field: usize| 0xf940_0210 | (field as u32 / 8) << 10; // ldr x16, [x16, field]
    let words = [
        literal(9, 0, GATE),
        literal(16, 4, HANDLERS),
        handler(offset_of!(Handlers, routes) + 8 * route),
        BR_X16,
        literal(16, TIMED, HANDLERS),
        handler(offset_of!(Handlers, enter)),
        0xab1f_03ff, // cmn xzr, xzr clears the carry: the hook is to count the call
        0xaa1e_03f1, // mov x17, x30
        0xd63f_0200, // blr x16
        0x1400_0002, // b over the number
        number,
        literal(16, BYPASS - 12, HANDLERS),
        handler(offset_of!(Handlers, run)),
        BR_X16,
        0xf940_0130, // BYPASS: ldr x16, [x9], which is the target
        BR_X16,
    ];
    let addresses = [core::ptr::from_ref(gate) as usize, core::ptr::from_ref(handlers) as usize];
    let bytes = words.into_iter().flat_map(u32::to_le_bytes).chain(addresses.into_iter().flat_map(usize::to_le_bytes));
    code.iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
}

const _: () = assert!(offset_of!(Gate, target) == 0 && size_of::<Call>().is_multiple_of(16));

global_asm!(
    include_str!("gates.s"),
    route = sym gates::route,
    run = sym gates::run,
    CALL = const size_of::<Call>(),
    STACK_BYTES = const 8 * (Call::MOST_ARGUMENTS - REGISTER_ARGUMENTS),
    registers = const offset_of!(Call, registers),
    vectors = const offset_of!(Call, vectors),
    stack = const offset_of!(Call, stack),
    result = const offset_of!(Call, result),
);
