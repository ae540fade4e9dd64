// How hooks open and close frames. See operands.rs for the pairs of words that they load.

// A cell's offset is added to the place of the first cell's `ticks`, since an atomic instruction takes no offset.
.set CELL, -{node_ticks}
// Offsets from the address of a function's `inclusive`, and from that of the thread's `clock`.
.set OPENER, {function_opener} - {function_inclusive}
.set OPENED_AT, {function_opened_at} - {function_inclusive}
.set WORD_WITH_CURRENT, {cell_current} - 4 - {cell_clock}

// Gives the time since the last probe, plus x16, to the frame at x0. If a handler's probes got in after the counter was
// read, they took that time. Leaves the thread's clock in x1, its address in x3, and the frame's `inclusive` in x16.
.macro charge_frame thread
    ldp x2, x3, [\thread, {thread_last}]
    mrs x1, cntvct_el0
    ldumax x1, x2, [x2]
    subs x1, x1, x2
    csel x1, x1, xzr, hs
    add x1, x16, x1, lsl {COUNT_SHIFT}
    ldp x16, x2, [x0, {frame_inclusive}]
    stadd x1, [x2]
    ldadd x1, x2, [x3]
    add x1, x1, x2
.endm

// Goes on from there, for the Thread in x17, and moves x0 down.
.macro pop_frame
    ldur x2, [x16, OPENED_AT]
    sub x2, x1, x2
    stur wzr, [x16, OPENER]
    stadd x2, [x16]
    ldp x2, x16, [x0, -{FRAME_BYTES}]!
    stp x0, x2, [x17, {thread_top}]
    stur x16, [x3, WORD_WITH_CURRENT]
.endm

// Goes to `elsewhere` unless the frame at x0 was entered with the stack pointer `saved` bytes up. A call leaves that
// alone, so this serves both in the callee and back in its caller.
.macro check_frame saved, elsewhere, special
    ldp x2, x16, [x0, {frame_sp}]
    sub x2, x2, \saved
    cmp sp, x2
    b.ne \elsewhere
    tbnz x16, 32, \special
.endm

// Closes all the frames of the Thread in x17 that end here.
.macro close_frames saved, otherwise
    ldr x0, [x17, {thread_top}]
    check_frame \saved, \otherwise, \otherwise
    ldr x16, [x17, {thread_careful_exit}]
    charge_frame x17
1:  pop_frame
    check_frame \saved, 2f, \otherwise
    ldr x16, [x0, {frame_inclusive}]
    b 1b
2:
.endm

// Makes the frame at x1, whose limit is in x30, the top one of the Thread in x0. Until then a handler may use its
// place, so only afterwards can the witness vouch for the frame, and for the time in x16.
.macro push_frame charge
    ldr x17, [x0, {thread_last}]
    mrs x16, cntvct_el0
    ldumax x16, x17, [x17]
    sub x16, x16, x17
    stp x1, x30, [x0, {thread_top}]
    ldp x17, x30, [x1, {frame_witness}]
    cmp sp, x17
    b.ne .Lenter_take_back
    mov x17, 1
    stadd x17, [x30]

    // A handler that switches fibers may yet refill the frame, so the count is made first.
    ldp x0, x17, [x0, \charge]
    add x16, x17, x16, lsl {COUNT_SHIFT}
    ldp x17, x30, [x1, {frame_until_review}]
    stadd x16, [x30]
    mov w30, -1
    ldadd w30, w30, [x17]
    tbz w30, 31, 1f
    // The throttle is to look at the function, which the next call finds out in its search.
    mov w30, {NO_KEY}
    str w30, [x1, {frame_key}]
1:  ldadd x16, x17, [x0]
    add x16, x16, x17
    ldp x17, x30, [x1, {frame_place}]
    stur x17, [x0, WORD_WITH_CURRENT]
    stp x17, x16, [x30, OPENER]
.endm

// Leaves in x2 the node for the function whose countdown x16 points to, under the frame below x1, and in x5 what makes
// an address of a cell's offset.
.macro find_node
    ldur w17, [x1, {frame_node} - {FRAME_BYTES}]
    // This is the function's number times 4, which the hash allows for.
    sub w30, w16, w0
    sub w30, w30, {COUNTDOWNS}
1:  ldp x5, x3, [x0, {thread_ticks}]
    mul x2, x30, x3
    add x2, x17, x2, lsr {HASH_SHIFT} + 2
    ldp x3, x4, [x0, {thread_buckets}]
    and w2, w4, w2, lsr 6
    ldr w3, [x3, x2, lsl 2]
    // The end of a chain leads to the file's header, which matches nothing.
2:  add x2, x5, x3
    ldp w4, w3, [x2, CELL + {link_key}]
    cmp w30, w4, lsl 2
    ccmp w3, w17, 0, eq
    b.eq 3f
    ldur w3, [x2, CELL + {link_next}]
    cmp x2, x5
    b.ne 2b
    ldr w3, [x0, {thread_overflow}]
    cmp w17, w3
    mov w17, w3
    b.ne 1b
    b .Lenter_give_up
3:
.endm

// Fills the frame at x1 for a call of the function whose countdown x16 points to, and pushes it.
.macro open_frame may_be_plain, finish:vararg
    mov x2, sp
    stp xzr, x2, [x1, {frame_key}]
    ldp x2, x3, [x0, {thread_last_top}]
    sub x3, x1, x3
    cmp x3, w2, uxtw
    b.hi .Lenter_give_up
    str w3, [x1, {frame_place}]
    find_node

    // At an unfamiliar distance from the top frame, there may be untimed callers, stale frames or another stack.
    ldur x17, [x1, {frame_sp} - {FRAME_BYTES}]
    add x30, sp, LINKS + WORK
    subs x17, x17, x30
    ldp w4, w3, [x2, CELL + {node_least}]
    sub w4, w17, w4
    ccmp w3, w4, 0, hs
    b.lo .Lenter_give_up

    // The node and the function cell lie in the same order in a Node and in a Frame.
    ldur x17, [x2, CELL + {node_target}]
    stp x30, x17, [x1, {frame_sp}]
    str w17, [x1, {frame_place} + 4]
    add x2, x2, CELL + {node_calls}
    str x2, [x1, {frame_calls}]
    add x2, x5, x17, lsr 32
    add x4, x2, CELL + {function_inclusive}
    add x5, x5, w17, uxtw
    stp x4, x5, [x1, {frame_inclusive}]
    add x2, x2, CELL + {function_until_review}
    ldur x4, [x1, {frame_ticks} - {FRAME_BYTES}]
    stp x2, x4, [x1, {frame_until_review}]
    ldp w4, w5, [x2]
    cmp w4, 0
    b.le .Lenter_give_up
    cbnz w5, .Lrecursion\@
.Lfilled\@:
.if \may_be_plain
    tbnz w3, {NEEDS_CHECKS}, .Lcareful\@
.else
    not_plain
.endif
.Lready\@:
    stp xzr, xzr, [x1, {FRAME_BYTES} + {frame_key}]
    bfi x16, x17, 32, 32
    stp x30, x16, [x1, {frame_limit}]
    other_pairs ldp
    push_frame {thread_searching}
.Ldone\@:
    restore_first_pair
    \finish
    .cfi_adjust_cfa_offset WORK

.if \may_be_plain
.Lcareful\@:
    not_plain
    b .Lready\@
.endif

.Lrecursion\@:
    add x4, x0, {thread_stand_in} - OPENER
    str x4, [x1, {frame_inclusive}]
    ldur x4, [x1, {frame_sp} - {FRAME_BYTES}]
    cmp x4, x30
    b.ne .Lfilled\@
    // A cycle of tail calls takes no more frames than it has functions: the top one gets the new node.
    ldr x4, [x1, {frame_calls}]
    ldr x5, [x1, {frame_ticks}]
    ldr x3, [x1, {frame_witness}]
    cmp sp, x3
    b.ne .Lenter_give_up
    mov x3, -1
    stadd w3, [x2]
    mov x3, 1
    stadd x3, [x4]
    mov x30, x0
    sub x0, x1, {FRAME_BYTES}
    ldr x16, [x30, {thread_searching} + 8]
    charge_frame x30
    str w17, [x0, {frame_node}]
    str w17, [x0, {frame_place} + 4]
    str x5, [x0, {frame_ticks}]
    lsl x17, x17, 32
    stp x17, xzr, [x0, {frame_key}]
    str xzr, [x0, {FRAME_BYTES} + {frame_witness}]
    stur x17, [x3, WORD_WITH_CURRENT]
    other_pairs ldp
    b .Ldone\@
.endm

.macro not_plain
    sub x30, x30, 1
    mov w16, {NO_KEY}
.endm
