// What calibration.rs times. The probes are those that the rewriter emits.

.p2align 4
1:  mov x17, x30
    bl instr_enter
    b 2f
    .word 0
.globl instr_probed_function
instr_probed_function:
    mrs x16, tpidr_el0
    ldr x16, [x16, {THREAD_WORD}]
    adrp x17, instr_attachment
    ldr x17, [x17, {module_base}]
    adds x16, x16, x17
    b.cc 1b
    add x16, x16, 0
    mov w17, 1
    ldadd w17, w17, [x16]
    tbz w17, 31, 1b
2:  mrs x17, tpidr_el0
    ldr x17, [x17, {THREAD_WORD}]
    tbz x17, 63, 4f
    ldr x16, [x17, {thread_limit}]
    cmp sp, x16
    b.hs 3f
.globl instr_empty_function
instr_empty_function:
    ret
3:  b instr_return
4:  mov x17, x30
    bl instr_leave
    ret
