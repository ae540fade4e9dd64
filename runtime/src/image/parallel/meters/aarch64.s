// The meters' entries. Each leaves a `Call` on the stack for `pass`, and acts on its `Outcome`.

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
    .cfi_restore 29
    .cfi_restore 30
    cbnz x1, 3f
    add sp, sp, {FRAME}
    .cfi_def_cfa_offset 0
    ret
    .cfi_def_cfa_offset {FRAME}
3:  mov x16, x1
    ldp x0, x1, [sp]
    ldp x2, x3, [sp, 16]
    ldp x4, x5, [sp, 32]
    ldp x6, x7, [sp, 48]
    add sp, sp, {FRAME}
    .cfi_def_cfa_offset 0
    br x16
    .cfi_endproc
    .size instr_meter_entries, . - instr_meter_entries
