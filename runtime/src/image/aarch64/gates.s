// See gates.rs. A gate's code arrives here with the Gate in x9, and all else as the caller left it.

// Each has `bytes` of its own at sp, under its frame record.
.macro gate_function name, bytes
    .p2align 4
    .globl instr_gate_\name
    .type instr_gate_\name, %function
instr_gate_\name:
    .cfi_startproc
    sub sp, sp, \bytes + 16
    .cfi_def_cfa_offset \bytes + 16
    stp x29, x30, [sp, \bytes]
    .cfi_offset 29, -16
    .cfi_offset 30, -8
    add x29, sp, \bytes
.endm

.macro drop_frame bytes
    ldp x29, x30, [sp, \bytes]
    add sp, sp, \bytes + 16
    .cfi_def_cfa_offset 0
    .cfi_restore 29
    .cfi_restore 30
.endm

.macro end_gate_function name
    .cfi_endproc
    .size instr_gate_\name, . - instr_gate_\name
.endm

.macro each_argument operation, call
    \operation x0, x1, [\call, {registers}]
    \operation x2, x3, [\call, {registers} + 16]
    \operation x4, x5, [\call, {registers} + 32]
    \operation x6, x7, [\call, {registers} + 48]
    \operation q0, q1, [\call, {vectors}]
.endm

// Builds a Call at sp.
.macro save_call
    each_argument stp, sp
    add x2, x29, 16
    str x2, [sp, {stack}]
.endm

.text

gate_function route, {CALL}
    save_call
    str x9, [sp, {result}]
    mov x0, x9
    mov x1, x30
    mov x2, sp
    bl {route}
    cbnz x0, 1f
    mov x0, x1
    .cfi_remember_state
    drop_frame {CALL}
    ret
1:  .cfi_restore_state
    mov x16, x0
    ldr x9, [sp, {result}]
    each_argument ldp, sp
    drop_frame {CALL}
    br x16
end_gate_function route

gate_function run, {CALL}
    save_call
    mov x0, x9
    mov x1, sp
    bl {run}
    ldr x0, [sp, {result}]
    ldr q0, [sp, {vectors}]
    drop_frame {CALL}
    mov x17, x30
    bl instr_leave
    ret
end_gate_function run

// The Call is kept above the arguments.
.set FORWARD_BYTES, {STACK_BYTES} + 16

gate_function forward, FORWARD_BYTES
    str x0, [sp, {STACK_BYTES}]
    mov x9, x0
    mov x16, x1
    ldr x2, [x9, {stack}]
    .set .Lgate_offset, 0
    .rept {STACK_BYTES} / 16
    ldp x0, x1, [x2, .Lgate_offset]
    stp x0, x1, [sp, .Lgate_offset]
    .set .Lgate_offset, .Lgate_offset + 16
    .endr
    each_argument ldp, x9
    blr x16
    ldr x9, [sp, {STACK_BYTES}]
    str x0, [x9, {result}]
    str q0, [x9, {vectors}]
    drop_frame FORWARD_BYTES
    ret
end_gate_function forward
