//! How a call reaches a meter on aarch64.

use core::arch::global_asm;
use core::mem::offset_of;

use super::{Call, ENTRY_BYTES, FIRST_FIXED, MOST_METERS};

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

global_asm!(
    r"
    .text
    .balign {ENTRY_BYTES}
    .globl instr_meter_entries
    .type instr_meter_entries, %function
instr_meter_entries:
    .cfi_startproc
    .set .Lmeter_index, 0
    .rept {MOST_METERS}
    bti c
    mov x9, .Lmeter_index
    b 1f
    .balign {ENTRY_BYTES}
    .set .Lmeter_index, .Lmeter_index + 1
    .endr
1:  sub sp, sp, {FRAME}
    .cfi_def_cfa_offset {FRAME}
    stp x29, x30, [sp, {frame_pointer}]
    .cfi_offset 29, -16
    .cfi_offset 30, -8
    add x29, sp, {frame_pointer}
    stp x0, x1, [sp]
    stp x2, x3, [sp, 16]
    stp x4, x5, [sp, 32]
    stp x6, x7, [sp, 48]
    str x9, [sp, {index}]
    cmp x9, {FIRST_FIXED}
    b.hs 2f
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    str q\n, [sp, {vectors} + 16 * \n]
    .endr
2:  mov x0, sp
    bl {pass}
    ldp x29, x30, [sp, {frame_pointer}]
    add sp, sp, {FRAME}
    .cfi_def_cfa_offset 0
    .cfi_restore 29
    .cfi_restore 30
    ret
    .cfi_endproc
    .size instr_meter_entries, . - instr_meter_entries
    ",
    pass = sym super::pass,
    ENTRY_BYTES = const ENTRY_BYTES,
    MOST_METERS = const MOST_METERS,
    FIRST_FIXED = const FIRST_FIXED,
    FRAME = const size_of::<Call>(),
    vectors = const offset_of!(Call, vectors),
    index = const offset_of!(Call, index),
    frame_pointer = const offset_of!(Call, frame_pointer),
);
