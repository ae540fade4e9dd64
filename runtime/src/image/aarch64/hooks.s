// See hooks.rs.

.section .text.hooks, "ax", %progbits

// The carry flag says whether the probe took one from the function's countdown. If so, x16 points to that.
hook enter
    save_links
    b.cc .Lenter_uncounted
.Lenter_timed:
    save_work
    load_thread x0
    mov w1, 1
    stadd w1, [x16]
    compare_watched x0
    ldp w4, w3, [x0, {thread_top}]
    ccmp w4, w3, 2, eq
    b.hs .Lenter_carefully
.Lenter_checked:
    open_frame restore_links_and_return

.Lenter_carefully:
    check_news x0, x1, x2, .Lenter_give_up
    cmp w4, w3
    b.hs .Lenter_give_up
    compare_owner x0
    b.eq .Lenter_checked
    begin_traced x0, .Lenter_give_up
    open_frame restore_links_and go_slow {TRACED}
.Lenter_give_up:
    restore_work
.Lenter_slow:
    restore_links_and go_slow {ENTER}

    // Where a clock drives sampling, the thread's word sends every call here to look at it. A watched import's probe
    // does so anyway; see throttle/watched.rs. Either way the next exit is to look again: the mark goes.
.Lenter_uncounted:
    find_thread .Lenter_slow
    ldr x30, [sp]
    ldr w16, [x30, {NUMBER}]
    ldr w30, instr_attachment + {module_first}
    add w16, w16, w30
    add x17, x17, {COUNTDOWNS}
    add x16, x17, x16, lsl 2
    mov w17, -1
    ldadd w17, w17, [x16]
    cmp w17, 0
    b.le .Lenter_timed
    mrs x30, tpidr_el0
    ldr x17, [x30, {THREAD_WORD}]
    and x17, x17, ~(1 << 63)
    str x16, [x17, {thread_entered}]
    str x17, [x30, {THREAD_WORD}]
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
    restore_links_and_return
    .cfi_adjust_cfa_offset WORK
6:  begin_traced x17, 4f
    close_frames (LINKS + WORK), 4f
    restore_work
    restore_links_and go_slow {TRACED}
    .cfi_adjust_cfa_offset WORK
4:  restore_work
5:  restore_links_and go_slow \hook
end_hook \name
.endm

    exit_hook resume, {RESUME}
    exit_hook leave, {LEAVE}

// The same for a probe that jumps here in place of a plain `ret`, with the Thread in x17.
.org instr_leave + {RETURN_AFTER_LEAVE}
.type instr_return, %function
instr_return:
    .cfi_startproc
    check_module .Lreturn_by_call
    save_work
    compare_watched x17
    b.ne .Lreturn_carefully
.Lreturn_checked:
    close_frames WORK, .Lreturn_give_up
    restore_work
    ret
    .cfi_adjust_cfa_offset WORK
.Lreturn_carefully:
    check_news x17, x1, x2, .Lreturn_give_up
    compare_owner x17
    b.eq .Lreturn_checked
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
    cmp x30, x16
    b.lo 1f
    b.ne 2f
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
