// The steps of which hooks.s is made.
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

// Frees x17 and x30.
.set LINKS, 16
.macro save_links
    stp x30, x17, [sp, -LINKS]!
    links_are_saved
.endm

// The assembler loses count of the stack's height at a `.cfi_restore_state`, so that cannot serve.
.macro links_are_saved
    .cfi_adjust_cfa_offset LINKS
    .cfi_rel_offset 16, 0
    .cfi_rel_offset 30, 8
.endm

// The code after each of the next two still has the links saved.
.macro restore_links_and_return
    ldp x16, x30, [sp], LINKS
    .cfi_adjust_cfa_offset -LINKS
    .cfi_same_value 16
    .cfi_same_value 30
    ret x16
    links_are_saved
.endm
.macro restore_links_and then:vararg
    ldp x30, x17, [sp], LINKS
    .cfi_adjust_cfa_offset -LINKS
    .cfi_register 16, 30
    .cfi_register 30, 17
    \then
    links_are_saved
.endm

// Frees x0 to x5.
.set WORK, 48
.macro save_work
    stp x0, x1, [sp, -WORK]!
    .cfi_adjust_cfa_offset WORK
    stp x2, x3, [sp, 16]
    stp x4, x5, [sp, 32]
.endm
.macro restore_work
    ldp x4, x5, [sp, 32]
    ldp x2, x3, [sp, 16]
    ldp x0, x1, [sp], WORK
    .cfi_adjust_cfa_offset -WORK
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

.macro load_thread thread
    mrs \thread, tpidr_el0
    ldr \thread, [\thread, {THREAD_WORD}]
.endm

.macro read_clock register
    mrs \register, cntvct_el0
    lsl \register, \register, {TICK_SHIFT}
.endm

// Gives up if the module is new, or the process forked.
.macro check_module otherwise
    ldr x16, instr_attachment + {module_base}
    cbz x16, \otherwise
.endm

// Samples belong to the innermost timed call, so they are read before that changes. With no word to watch, what
// was seen is a deadline.
.macro check_news thread, news, seen, otherwise
    ldp \news, \seen, [\thread, {thread_news}]
    cbnz \news, 8f
    read_clock \news
    cmp \news, \seen
    b.hs \otherwise
    b 9f
8:  ldr \news, [\news]
    cmp \news, \seen
    b.ne \otherwise
9:
.endm

// Leaves the Thread in x17, unless there is none yet or it has news. The links must be saved.
.macro find_thread otherwise
    load_thread x17
    cbz x17, \otherwise
    check_module \otherwise
    check_news x17, x16, x30, \otherwise
.endm

// A new thread on a reused stack finds its predecessor's word.
.macro compare_owner thread
    mrs x1, tpidr_el0
    ldr x2, {id_offset}
    ldr w1, [x1, x2]
    ldr w2, [\thread, {thread_id}]
    cmp w1, w2
.endm

// Where the owners differ. A traced thread goes on unless this is a handler; see parallel/trace.rs.
.macro begin_traced thread, otherwise
    ldr w2, [\thread, {thread_traced_id}]
    cmp w1, w2
    b.ne \otherwise
    ldr x1, [\thread, {thread_busy}]
    cbnz x1, \otherwise
    add x1, sp, LINKS + WORK
    str x1, [\thread, {thread_busy}]
.endm

// Equal only if the owners are, and there is no news to look for.
.macro compare_watched thread
    ldp x1, x2, [\thread, {thread_watched}]
    ldr w1, [x1]
    cmp w1, w2
.endm

// Moves the thread's last probe up to x2, and turns x2 into the time in between, less the probe's cost. If a handler's
// probes got in after the clock was read, they took that time. Leaves the thread's clock in `clock`, and its place in x1.
.macro advance_clock thread, clock, cost
    ldp x1, \cost, [\thread, {thread_last}]
    ldumax x2, \clock, [x1]
    subs x2, x2, \clock
    csel x2, x2, xzr, hs
    sub x2, x2, \cost
    add x1, x1, {cell_clock} - {cell_last}
    ldadd x2, \clock, [x1]
    add \clock, \clock, x2
.endm

// A cell's offset is added to the place of the first cell's `ticks`, since an atomic instruction takes no offset.
.set CELL, -{node_ticks}

// Puts the frame of x1 and x30 above the one at x4, and leaves the place that was on top in w2.
// A handler needs a valid frame after it is published. Before, it may have used the place, put in frames for
// untimed callers, or moved them all.
.macro push_frame
    stp x1, x30, [x4, {FRAME_BYTES}]
    mov w2, {FRAME_BYTES}
    ldadd w2, w2, [x0]
    ldr x4, [x0, {thread_frames}]
    add x4, x4, x2
    stp x1, x30, [x4, {FRAME_BYTES}]
    str x1, [x0, {thread_limit}]
.endm

// Opens a frame in the Thread in x0, whose top is in w4, for the function whose countdown x16 points to.
.macro open_frame finish:vararg
    ldr x3, [x0, {thread_frames}]
    add x4, x3, x4

    // Find the node, in x1, for the function under node w17. The top frame is at x4. w16 is the function's number
    // times 4, which the hash allows for.
    ldr w17, [x4, {frame_node}]
    sub w16, w16, w0
    sub w16, w16, {COUNTDOWNS}
.Llook_up\@:
    ldp x5, x3, [x0, {thread_ticks}]
    mul x1, x16, x3
    add x1, x17, x1, lsr {HASH_SHIFT} + 2
    ldp x3, x2, [x0, {thread_buckets}]
    and w1, w2, w1, lsr 6
    ldr w3, [x3, x1, lsl 2]
    // From here to the exit's reading there is as much to do as from there to here, so one cost serves for both.
    read_clock x2
.Lnext\@:
    // The end of a chain leads to the file's header, which matches nothing.
    add x1, x5, x3
    ldp w30, w3, [x1, CELL + {link_key}]
    cmp w16, w30, lsl 2
    ccmp w3, w17, 0, eq
    b.ne .Lother_node\@

    // At an unfamiliar distance from the top frame, there may be untimed callers, stale frames or another stack.
    ldp x3, x17, [x4]
    add x16, sp, LINKS + WORK
    subs x3, x3, x16
    ldp w16, w30, [x1, CELL + {node_least}]
    sub w3, w3, w16
    ccmp w30, w3, 0, hs
    b.lo .Lenter_give_up

    // The node and the function cell lie in the same order in a Node and in a Frame.
    ldur x30, [x1, CELL + {node_target}]
    add x3, x5, x30, lsr 32
    ldr w16, [x3, CELL + {function_until_review}]
    subs w16, w16, 1
    b.mi .Lenter_give_up
    str w16, [x3, CELL + {function_until_review}]
    add x1, x1, CELL + {node_calls}
    mov x16, 1
    stadd x16, [x1]

    add x17, x5, w17, uxtw
    advance_clock x0, x5, x16
    stadd x2, [x17]
    stur w30, [x1, {cell_current} - {cell_clock}]

    add x1, sp, LINKS + WORK
    ldur w2, [x3, CELL + {function_opener}]
    cbnz w2, .Lagain\@
    push_frame
    add w2, w2, {FRAME_BYTES}
    stur x5, [x3, CELL + {function_opened_at}]
    stur w2, [x3, CELL + {function_opener}]
.Ldone\@:
    restore_work
    \finish
    .cfi_adjust_cfa_offset WORK

    // The function already has an open call.
.Lagain\@:
    ldr x2, [x4, {frame_sp}]
    cmp x1, x2
    b.eq 1f
    push_frame
    b .Ldone\@
    // A cycle of tail calls takes no more frames than it has functions.
1:  str w30, [x4, {frame_node}]
    b .Ldone\@

.Lother_node\@:
    ldur w3, [x1, CELL + {link_next}]
    cmp x1, x5
    b.ne .Lnext\@
    ldr w3, [x0, {thread_overflow}]
    cmp w17, w3
    mov w17, w3
    b.ne .Llook_up\@
    b .Lenter_give_up
.endm

// Closes the frames of the Thread in x17 that were entered with the stack pointer `saved` bytes up. A call leaves
// that alone, so this serves both in the callee and back in its caller. The top frame is at x5, and its place in w4.
.macro close_frames saved, otherwise
    ldp x4, x5, [x17, {thread_top}]
    add x5, x5, w4, uxtw
    ldp x0, x16, [x5]
    sub x0, x0, \saved
    cmp sp, x0
    b.ne \otherwise
    read_clock x2
    advance_clock x17, x0, x3
    ldr x3, [x17, {thread_ticks}]
    add x16, x3, w16, uxtw
    stadd x2, [x16]
1:  ldr w16, [x5, {frame_function}]
    tbnz w16, {SPECIAL} - 1, \otherwise
    add x16, x3, x16
    ldur w2, [x16, CELL + {function_opener}]
    cmp w4, w2
    b.ne 2f
    ldur x2, [x16, CELL + {function_opened_at}]
    sub x2, x0, x2
    stur wzr, [x16, CELL + {function_opener}]
    add x16, x16, CELL + {function_inclusive}
    stadd x2, [x16]
2:  sub w4, w4, {FRAME_BYTES}
    str w4, [x17, {thread_top}]
    ldp x2, x16, [x5, -{FRAME_BYTES}]!
    str x2, [x17, {thread_limit}]
    stur w16, [x1, {cell_current} - {cell_clock}]
    sub x2, x2, \saved
    cmp sp, x2
    b.eq 1b
.endm
