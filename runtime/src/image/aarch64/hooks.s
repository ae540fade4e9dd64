// See hooks.rs.

.section .text.hooks, "ax", %progbits

// Points x16 to the countdown of the function that is being entered. The links lie so many bytes up the stack.
.macro find_countdown thread, links
    ldr x30, [sp, \links]
    ldr w16, [x30, {NUMBER}]
    ldr w30, instr_attachment + {module_first}
    add w16, w16, w30
    add x30, \thread, {COUNTDOWNS}
    add x16, x30, x16, lsl 2
.endm

// The carry flag says whether the probe took a call from the function's countdown. If so, x16 points to that.
hook enter
    save_links
    b.cc .Lenter_uncounted
.Lenter_timed:
    save_first_pair
    load_thread x0
    ldp x17, x1, [x0, {thread_top} - 8]
    stadd w17, [x16]
    ldp x30, x17, [x1, {FRAME_BYTES}]!
    cmp w16, w17
    b.ne .Lenter_another
    push_frame {thread_repeating}
    restore_first_pair
    restore_links_and_return
    .cfi_adjust_cfa_offset WORK

.Lenter_another:
    other_pairs stp
    compare_plain_owner x0
    b.ne .Lenter_carefully
    open_frame 1, restore_links_and_return

.Lenter_carefully:
    check_news x0, x2, x3, .Lenter_give_up
    compare_owner x0
    b.ne .Lenter_traced
    open_frame 0, restore_links_and_return
.Lenter_traced:
    begin_traced x0, .Lenter_give_up
    open_frame 0, restore_links_and go_slow {TRACED}

    // A handler has got in, or the stack pointer is not the last call's. The caller still gets its time.
.Lenter_take_back:
    sub x17, x1, {FRAME_BYTES}
    ldr x30, [x17, {frame_limit}]
    stp x17, x30, [x0, {thread_top}]
    ldr x17, [x17, {frame_ticks}]
    bic x16, x16, x16, asr 63
    ldr x30, [x0, {thread_repeating} + 8]
    add x16, x30, x16, lsl {COUNT_SHIFT}
    stadd x16, [x17]
    ldr x17, [x0, {thread_repeating}]
    stadd x16, [x17]
    find_countdown x0, WORK
    b .Lenter_another
.Lenter_give_up:
    other_pairs ldp
    restore_first_pair
.Lenter_slow:
    check_enabled .Lenter_done
    restore_links_and go_slow {ENTER}

    // Where a clock drives sampling, the thread's word sends every call here to look at it. A watched import's probe
    // does so anyway; see throttle/watched.rs. Either way the next exit is to look again: the mark goes.
.Lenter_uncounted:
    find_thread .Lenter_slow
    find_countdown x17, 0
    mov w17, 1
    ldadd w17, w17, [x16]
    tbz w17, 31, .Lenter_timed
    mrs x30, tpidr_el0
    ldr x17, [x30, {THREAD_WORD}]
    and x17, x17, ~(1 << 63)
    str x16, [x17, {thread_entered}]
    str x17, [x30, {THREAD_WORD}]
.Lenter_done:
    restore_links_and_return
end_hook enter

.macro exit_hook name, hook
hook \name
    save_links
    find_thread 5f
    str xzr, [x17, {thread_entered}]
    ldr x16, [x17, {thread_limit}]
    add x30, sp, LINKS
    cmp x30, x16
    b.lo 3f
    save_work
    compare_owner x17
    b.ne 6f
    close_frames (LINKS + WORK), 4f
    restore_work
    restore_links_and_return
3:  ldr x16, [x17, {thread_mark}]
    orr x17, x17, x16
    mrs x16, tpidr_el0
    str x17, [x16, {THREAD_WORD}]
8:  restore_links_and_return
    .cfi_adjust_cfa_offset WORK
6:  begin_traced x17, 4f
    close_frames (LINKS + WORK), 4f
    restore_work
    restore_links_and go_slow {TRACED}
    .cfi_adjust_cfa_offset WORK
4:  restore_work
5:  check_enabled 8b
    restore_links_and go_slow \hook
end_hook \name
.endm

    exit_hook resume, {RESUME}
    exit_hook leave, {LEAVE}

// The same for a probe that jumps here in place of a plain `ret`, with the Thread in x17. The flags are those of its
// comparison of the stack pointer with the limit.
.org instr_leave + {RETURN_AFTER_LEAVE}
.type instr_return, %function
instr_return:
    .cfi_startproc
    ldr x16, instr_attachment + {module_cost}
    ccmp x16, 0, 4, eq
    b.eq .Lreturn_carefully
    save_work
    ldr x0, [x17, {thread_top}]
    charge_frame x17
    pop_frame
    restore_work
    ret
.Lreturn_carefully:
    check_module .Lreturn_by_call
    save_work
    compare_plain_owner x17
    b.eq .Lreturn_checked
    check_news x17, x2, x3, .Lreturn_give_up
    compare_owner x17
    b.ne .Lreturn_give_up
.Lreturn_checked:
    close_frames WORK, .Lreturn_give_up
    restore_work
    ret
    .cfi_adjust_cfa_offset WORK
.Lreturn_give_up:
    restore_work
.Lreturn_by_call:
    mov x17, x30
    bl instr_leave
    ret
end_hook return

// Frames stay open over the jump if the caller has a probe at the return address.
hook jump_away, {PUSHED}
    save_links
    find_thread 2f
    ldr x16, [x17, {thread_limit}]
    add x30, sp, LINKS + {PUSHED}
    subs x30, x30, x16
    b.lo 1f
    cmp x30, 1
    b.hi 2f
    // A jump that is no tail call may have anything in the link register, or a signature that makes it no address.
    // This module's probes lie between its descriptor and its tables.
    ldr x17, [sp, 8]
    adr x30, instr_descriptor
    ldr x16, [x30, {first_table}]
    sub x30, x17, x30
    tst x17, 3
    ccmp x30, x16, 2, eq
    b.hs 2f
    ldr w16, [x17]
    ldr w30, 3f
    cmp w16, w30
    b.ne 2f
    ldr w16, [x17, 4]
    ldr w30, 4f
    cmp w16, w30
    b.ne 2f
1:  restore_links_and_return
2:  restore_links_and go_slow_pushed {JUMP_AWAY}
3:  .word {RESUME_FIRST}
4:  .word {RESUME_SECOND}
end_hook jump_away

// The probe has saved x16, x17 and the flags, and left the last word that it pushed free.
hook enter_keeping_flags, {PUSHED}
    b.cc 1f
    str x0, [sp, {PUSHED} - 8]
    mov w0, -1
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
