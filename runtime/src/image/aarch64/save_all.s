// The way from a hook to the slow path.

.macro each_general operation
    \operation x0, x1, [x29, -16]
    \operation x2, x3, [x29, -32]
    \operation x4, x5, [x29, -48]
    \operation x6, x7, [x29, -64]
    \operation x8, x9, [x29, -80]
    \operation x10, x11, [x29, -96]
    \operation x12, x13, [x29, -112]
    \operation x14, x15, [x29, -128]
    \operation x18, x19, [x29, -144]
.endm

.macro each_vector operation, kind, unit:vararg
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    \operation \kind\n, [sp, \n \unit]
    .endr
.endm

// They follow the vectors, at x0, and the first-fault register follows them.
.macro each_predicate operation
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    \operation p\n, [x0, \n, mul vl]
    .endr
.endm

// Bits of x19, the vector state that the program has.
.set KNOWN, 0
.set SCALABLE, 1
.set MATRIX, 2
.set STREAMING, 3

// Saves what compiled code may change, and what a system call does: it cuts scalable vectors short, clears the
// predicates and ends streaming mode. The request is in x16.
hook save_all, {PUSHED}
    stp x29, x30, [sp, -32]!
    .cfi_adjust_cfa_offset 32
    stp x17, x16, [sp, 16]
    mov x29, sp
    .cfi_def_cfa_register x29
    .cfi_offset 29, -{PUSHED} - 32
    .cfi_offset 16, -{PUSHED} - 24
    .cfi_offset 30, -{PUSHED} - 16
    sub sp, sp, 160
    each_general stp
    .cfi_offset 19, -{PUSHED} - 32 - 136
    mrs x0, fpsr
    str x0, [x29, -160]

    // The kernel answers these reads, which is slow but, unlike a system call, harmless.
    adr x0, .Lextensions
    ldr w19, [x0]
    cbnz w19, 1f
    mov w19, 1 << KNOWN
    mrs x1, id_aa64pfr0_el1
    tst x1, 0xf << 32
    cset w1, ne
    orr w19, w19, w1, lsl #SCALABLE
    mrs x1, id_aa64pfr1_el1
    tst x1, 0xf << 24
    cset w1, ne
    orr w19, w19, w1, lsl #MATRIX
    str w19, [x0]
1:  tbz w19, MATRIX, 2f
    mrs x1, svcr
    bfi w19, w1, STREAMING, 1
2:  tst w19, 1 << SCALABLE
    tbnz w19, STREAMING, 3f
    b.ne 3f
    sub sp, sp, 32 * 16
    each_vector str, q, * 16
    bl .Lcall_slow_path
    each_vector ldr, q, * 16
    b 6f

3:  addvl x0, sp, -3
    addvl sp, x0, -32
    each_vector str, z, , mul vl
    each_predicate str
    tbnz w19, STREAMING, 4f
    rdffr p0.b
    str p0, [x0, 16, mul vl]
    bl .Lcall_slow_path
    addvl x0, x29, -3
    sub x0, x0, 160
    ldr p0, [x0, 16, mul vl]
    wrffr p0.b
    b 5f
4:  smstop sm
    bl .Lcall_slow_path
    smstart sm
    addvl x0, x29, -3
    sub x0, x0, 160
5:  each_predicate ldr
    each_vector ldr, z, , mul vl

6:  ldr x0, [x29, -160]
    msr fpsr, x0
    each_general ldp
    .cfi_same_value 19
    mov sp, x29
    ldp x17, x16, [sp, 16]
    .cfi_remember_state
    ldp x29, x30, [sp], 32
    .cfi_def_cfa sp, {PUSHED}
    .cfi_same_value 29
    .cfi_register 16, 30
    .cfi_register 30, 17
    tbnz x16, PROBE_PUSHED, 7f
    add sp, sp, {PUSHED}
    .cfi_def_cfa_offset 0
7:  return

    .cfi_restore_state
.Lcall_slow_path:
    mov x0, x29
    ldrb w1, [x29, 24]
    b {slow_path}
end_hook save_all

.section .data.extensions, "aw", %progbits
.p2align 2
.Lextensions:
    .word 0
