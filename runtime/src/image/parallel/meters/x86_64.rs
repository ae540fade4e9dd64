//! How a call reaches a meter on x86-64.

use core::arch::global_asm;
use core::mem::offset_of;

use super::{Call, ENTRY_BYTES, FIRST_FIXED, MOST_METERS};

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

global_asm!(
    r"
    .text
    .balign {ENTRY_BYTES}
    .globl instr_meter_entries
    .type instr_meter_entries, @function
instr_meter_entries:
    .cfi_startproc
    .set .Lmeter_index, 0
    .rept {MOST_METERS}
    endbr64
    mov r11d, offset .Lmeter_index
    jmp 1f
    .balign {ENTRY_BYTES}
    .set .Lmeter_index, .Lmeter_index + 1
    .endr
1:  sub rsp, {FRAME}
    .cfi_adjust_cfa_offset {FRAME}
    mov [rsp], rdi
    mov [rsp + 8], rsi
    mov [rsp + 16], rdx
    mov [rsp + 24], rcx
    mov [rsp + 32], r8
    mov [rsp + 40], r9
    mov [rsp + {index}], r11
    mov [rsp + {frame_pointer}], rbp
    cmp r11d, {FIRST_FIXED}
    jae 2f
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups [rsp + {vectors} + 16 * \n], xmm\n
    .endr
2:  mov rdi, rsp
    call {pass}
    add rsp, {FRAME}
    .cfi_adjust_cfa_offset -{FRAME}
    ret
    .cfi_endproc
    .size instr_meter_entries, . - instr_meter_entries
    ",
    pass = sym super::pass,
    ENTRY_BYTES = const ENTRY_BYTES,
    MOST_METERS = const MOST_METERS,
    FIRST_FIXED = const FIRST_FIXED,
    FRAME = const offset_of!(Call, return_address),
    vectors = const offset_of!(Call, vectors),
    index = const offset_of!(Call, index),
    frame_pointer = const offset_of!(Call, frame_pointer),
);
