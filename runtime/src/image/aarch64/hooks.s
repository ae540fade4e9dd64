// See hooks.rs. On the fast path, x0 is the Thread, x2 the thread pointer and x5 the start of the cells.
// The processor ignores the top byte of an address, so the thread's word is used with its mark.

.arch_extension lse
.arch_extension sve
.arch_extension sme

// Set in a request for the slow path, beside the hook's number, if the probe itself has pushed.
.set PROBE_PUSHED, 8

// To an unwinder, x16 is the hook's return address, so that the probe's function can have its own x30 back.
.macro hook name, pushed=0
    .p2align 4
    .globl instr_\name
    .type instr_\name, %function
instr_\name:
    .cfi_startproc
    .cfi_return_column 16
    .cfi_register 16, 30
    .cfi_register 30, 17
    .cfi_def_cfa_offset \pushed
.endm

.macro end_hook name
    .cfi_endproc
    .size instr_\name, . - instr_\name
.endm

.macro return
    mov x16, x30
    .cfi_same_value 16
    mov x30, x17
    ret x16
    .cfi_register 16, 30
.endm

.macro save_few
    stp x0, x1, [sp, -64]!
    .cfi_adjust_cfa_offset 64
    stp x2, x3, [sp, 16]
.endm
.macro restore_few
    ldp x2, x3, [sp, 16]
    ldp x0, x1, [sp], 64
    .cfi_adjust_cfa_offset -64
.endm
.macro save_more
    stp x4, x5, [sp, 32]
    stp x6, x7, [sp, 48]
.endm
.macro restore_more
    ldp x4, x5, [sp, 32]
    ldp x6, x7, [sp, 48]
.endm

// The code that follows still has the registers saved.
.macro restore_few_and_return
    restore_few
    return
    .cfi_adjust_cfa_offset 64
.endm

.macro go_slow hook
    mov x16, \hook
    sub sp, sp, {PUSHED}
    .cfi_adjust_cfa_offset {PUSHED}
    b instr_save_all
    .cfi_adjust_cfa_offset -{PUSHED}
.endm

.macro go_slow_pushed hook
    mov x16, \hook + (1 << PROBE_PUSHED)
    b instr_save_all
.endm

// Two fields of the Thread, with one instruction where the compiler has put them side by side.
.macro load_fields first, first_offset, second, second_offset, bytes=8
.if \second_offset == \first_offset + \bytes && \first_offset < 64 * \bytes
    ldp \first, \second, [x0, \first_offset]
.elseif \first_offset == \second_offset + \bytes && \second_offset < 64 * \bytes
    ldp \second, \first, [x0, \second_offset]
.else
    ldr \first, [x0, \first_offset]
    ldr \second, [x0, \second_offset]
.endif
.endm

.macro load_thread
    mrs x2, tpidr_el0
    ldr x0, [x2, {THREAD_WORD}]
.endm

// Gives up if the thread or the module is new, or the process forked.
.macro find_thread otherwise
    load_thread
    cbz x0, \otherwise
    ldr x3, instr_attachment + {module_base}
    cbz x3, \otherwise
.endm

.macro read_clock register
    mrs \register, cntvct_el0
    lsl \register, \register, {TICK_SHIFT}
.endm

// Samples belong to the innermost timed call, so they are read before that changes. With no word to watch, what
// was seen is a deadline.
.macro check_news otherwise
    load_fields x3, {thread_news}, x16, {thread_seen}
    cbnz x3, 8f
    read_clock x3
    cmp x3, x16
    b.hs \otherwise
    b 9f
8:  ldr x3, [x3]
    cmp x3, x16
    b.ne \otherwise
9:
.endm

// A new thread on a reused stack finds its predecessor's word.
.macro check_owner otherwise
    ldr x3, {id_offset}
    ldr w3, [x2, x3]
    ldr w16, [x0, {thread_id}]
    cmp w3, w16
    b.ne \otherwise
.endm

// Gives the time from the last probe up to x3 to node w6. Leaves the thread's cell in x2 and its clock in x3.
// If a handler's probes got in after the clock was read, they took that time.
.macro charge
    ldr x2, [x0, {thread_cell}]
    add x16, x2, {cell_last}
    ldumax x3, x16, [x16]
    subs x3, x3, x16
    csel x3, x3, xzr, hs
    ldr x16, [x0, {thread_cost}]
    sub x3, x3, x16
    add x16, x5, x6
    add x16, x16, {node_ticks}
    stadd x3, [x16]
    add x16, x2, {cell_clock}
    ldadd x3, x16, [x16]
    add x3, x3, x16
.endm

.macro set_limit register
    str \register, [x0, {thread_limit}]
    ldr x16, [x0, {thread_limit_mask}]
    and x16, x16, \register
    str x16, [x0, {EXIT_LIMIT}]
.endm

// Turns the function's number in its module, in w1, into its number in the process.
.macro add_first_function
    ldr w3, instr_attachment + {module_first}
    add w1, w1, w3
.endm

.section .text.hooks, "ax", %progbits

// The carry flag says whether the probe took one from the function's countdown. If so, x16 points to that.
hook enter
    save_few
    ldr w1, [x30, {NUMBER}]
    b.cc .Lenter_uncounted
    load_thread
    add_first_function
.Lenter_timed:
    mov w3, 1
    stadd w3, [x16]
    check_owner .Lenter_slow
    check_news .Lenter_slow
    save_more
    load_fields w4, {thread_top}, w3, {thread_last_top}, 4
    cmp w4, w3
    b.hs .Lenter_give_up
    ldr x3, [x0, {thread_frames}]
    add x4, x4, x3

    // Find the node, in x7, for function w1 under node w2. The top frame is at x4, and its node is w6.
    ldr w6, [x4, {frame_node}]
    mov w2, w6
.Lenter_look_up:
    ldr w3, .Lhash_factor
    mul w3, w1, w3
    add w3, w2, w3, lsr {HASH_SHIFT}
    ldr w16, [x0, {thread_mask}]
    and w3, w16, w3, lsr 6
    load_fields x5, {thread_store}, x7, {thread_buckets}
    ldr w3, [x7, x3, lsl 2]
.Lenter_next:
    // The key and the owner are neighbours. The end of a chain leads to the file's header, which matches nothing.
    add x7, x5, x3
    ldp w16, w3, [x7, {link_key}]
    cmp w16, w1
    ccmp w3, w2, 0, eq
    b.ne .Lenter_other_node

    // From here to the exit's reading there is as much to do as from there to here, so one cost serves for both.
    read_clock x3
    // At an unfamiliar distance from the top frame, there may be untimed callers, stale frames or another stack.
    add x1, sp, 64
    ldr x2, [x4, {frame_sp}]
    subs x1, x2, x1
    ldp w2, w16, [x7, {node_least}]
    sub w2, w1, w2
    ccmp w16, w2, 0, hs
    b.lo .Lenter_give_up
    ldr w2, [x7, {node_function}]
    add x2, x5, x2
    ldr w16, [x2, {function_until_review}]
    subs w16, w16, 1
    b.mi .Lenter_give_up
    str w16, [x2, {function_until_review}]
    add x16, x7, {node_calls}
    mov x2, 1
    stadd x2, [x16]

    charge
    // The node and the function cell lie in the same order in a Node and in a Frame.
    ldur x7, [x7, {node_target}]
    str w7, [x2, {cell_current}]
    add x5, x5, x7, lsr 32
    cbz x1, .Lenter_tail_call
.Lenter_push:
    add x1, sp, 64
    // A handler needs a valid frame after it is published, and may have used its place before.
    stp x1, x7, [x4, {FRAME_BYTES} + {frame_sp}]
    add x16, x0, {thread_top}
    mov w4, {FRAME_BYTES}
    ldadd w4, w6, [x16]
    add w6, w6, w4
    ldr x4, [x0, {thread_frames}]
    add x4, x4, x6
    stp x1, x7, [x4, {frame_sp}]
    set_limit x1
    ldr w2, [x5, {function_opener}]
    cbnz w2, .Lenter_done
    str x3, [x5, {function_opened_at}]
    str w6, [x5, {function_opener}]
.Lenter_done:
    restore_more
    restore_few_and_return

.Lenter_tail_call:
    // A cycle of tail calls takes no more frames than it has functions.
    ldr w2, [x5, {function_opener}]
    cbz w2, .Lenter_push
    str w7, [x4, {frame_node}]
    b .Lenter_done

.Lenter_other_node:
    ldr w3, [x7, {link_next}]
    cmp x7, x5
    b.ne .Lenter_next
    ldr w3, [x0, {thread_overflow}]
    cmp w2, w3
    mov w2, w3
    b.ne .Lenter_look_up
.Lenter_give_up:
    restore_more
.Lenter_slow:
    restore_few
    go_slow {ENTER}
    .cfi_adjust_cfa_offset 64

    // Where a clock drives sampling, the thread's word sends every call here to look at it.
.Lenter_uncounted:
    find_thread .Lenter_slow
    check_news .Lenter_slow
    add_first_function
    add x16, x0, {COUNTDOWNS}
    add x16, x16, x1, lsl 2
    mov w3, -1
    ldadd w3, w3, [x16]
    cmp w3, 0
    b.le .Lenter_timed
    restore_few_and_return
.Lhash_factor:
    .word {HASH_FACTOR}
end_hook enter

// Closes the frames that were entered with the stack pointer where it is. A call leaves that alone, so this serves
// both in the callee and back in its caller.
.macro exit_hook name, hook
hook \name
    save_few
    find_thread 5f
    check_news 5f
    add x1, sp, 64
    ldr x3, [x0, {thread_limit}]
    cmp x1, x3
    b.lo 3f
    check_owner 5f
    save_more
    ldr x5, [x0, {thread_store}]
    ldr w7, [x0, {thread_top}]
    ldr x4, [x0, {thread_frames}]
    add x4, x4, x7
    ldr x3, [x4, {frame_sp}]
    cmp x1, x3
    b.ne 4f
    ldr w6, [x4, {frame_node}]
    read_clock x3
    charge
1:  ldr w6, [x4, {frame_function}]
    tst w6, {SPECIAL}
    b.ne 4f
    add x6, x5, x6
    ldr w16, [x6, {function_opener}]
    cmp w7, w16
    b.ne 2f
    ldr x16, [x6, {function_opened_at}]
    sub x16, x3, x16
    str wzr, [x6, {function_opener}]
    add x6, x6, {function_inclusive}
    stadd x16, [x6]
2:  sub w7, w7, {FRAME_BYTES}
    str w7, [x0, {thread_top}]
    ldr x6, [x4, {frame_sp} - {FRAME_BYTES}]!
    cmp x1, x6
    b.eq 1b
    set_limit x6
    ldr w6, [x4, {frame_node}]
    str w6, [x2, {cell_current}]
    restore_more
3:  restore_few_and_return
4:  restore_more
5:  restore_few
    go_slow \hook
end_hook \name
.endm

    exit_hook leave, {LEAVE}
    exit_hook resume, {RESUME}

// Frames stay open over the jump if the caller has a probe at the return address.
hook jump_away, {PUSHED}
    save_few
    find_thread 2f
    check_news 2f
    add x1, sp, 64 + {PUSHED}
    ldr x3, [x0, {thread_limit}]
    cmp x1, x3
    b.lo 1f
    b.ne 2f
    // A jump that is no tail call may have anything in the link register, or a signature that makes it no address.
    tst x17, 0xffff000000000003
    b.ne 2f
    cbz x17, 2f
    ldr w1, [x17]
    ldr w3, 3f
    cmp w1, w3
    b.ne 2f
    ldr w1, [x17, 4]
    ldr w3, 4f
    cmp w1, w3
    b.ne 2f
1:  restore_few_and_return
2:  restore_few
    go_slow_pushed {JUMP_AWAY}
3:  .word {RESUME_FIRST}
4:  .word {RESUME_SECOND}
end_hook jump_away

// The probe has saved x16, x17 and the flags, and left the last word that it pushed free.
hook enter_keeping_flags, {PUSHED}
    b.cc 1f
    str x0, [sp, {PUSHED} - 8]
    mov w0, 1
    stadd w0, [x16]
    ldr x0, [sp, {PUSHED} - 8]
1:  go_slow_pushed {ENTER}
end_hook enter_keeping_flags

hook leave_keeping_flags, {PUSHED}
    go_slow_pushed {LEAVE}
end_hook leave_keeping_flags

hook start
    go_slow {START}
end_hook start

hook load
    go_slow {LOAD}
end_hook load

hook unload
    go_slow {UNLOAD}
end_hook unload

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
    mov w17, -1
    ldadd w17, w17, [x16]
    cmp w17, 0
    b.le 1b
2:  mrs x17, tpidr_el0
    ldr x17, [x17, {THREAD_WORD}]
    cbz x17, 3f
    ldr x17, [x17, {EXIT_LIMIT}]
    cmp sp, x17
    b.hs 3f
.globl instr_empty_function
instr_empty_function:
    ret
3:  mov x17, x30
    bl instr_leave
    ret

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
