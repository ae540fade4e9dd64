// How hooks save registers, find their thread, and check that they may go on.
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

// Frees x0 and x1, and leaves room for x2 to x5.
.set WORK, 48
.macro save_first_pair
    stp x0, x1, [sp, -WORK]!
    .cfi_adjust_cfa_offset WORK
.endm
.macro restore_first_pair
    ldp x0, x1, [sp], WORK
    .cfi_adjust_cfa_offset -WORK
.endm

// For the other pairs, with `stp` or `ldp`.
.macro second_pair operation
    \operation x2, x3, [sp, 16]
.endm
.macro other_pairs operation
    second_pair \operation
    \operation x4, x5, [sp, 32]
.endm

// An exit needs two pairs.
.macro save_work
    save_first_pair
    second_pair stp
.endm
.macro restore_work
    second_pair ldp
    restore_first_pair
.endm

.macro go_slow hook
    mov x16, \hook
    sub sp, sp, {PUSHED}
    .cfi_adjust_cfa_offset {PUSHED}
    b instr_save_all
    .cfi_adjust_cfa_offset -{PUSHED}
.endm

// For the frequent hooks, so that a module which cannot record runs no slower than one that does.
.macro check_enabled otherwise
    adr x16, {disabled}
    ldrb w16, [x16]
    cbnz w16, \otherwise
.endm

.macro go_slow_pushed hook
    mov x16, \hook + (1 << PROBE_PUSHED)
    b instr_save_all
.endm

.macro load_thread thread
    mrs \thread, tpidr_el0
    ldr \thread, [\thread, {THREAD_WORD}]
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
    mrs \news, cntvct_el0
    cmp \seen, \news, lsl {COUNT_SHIFT}
    b.ls \otherwise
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
    mrs x3, tpidr_el0
    ldr x2, {id_offset}
    ldr w3, [x3, x2]
    ldr w2, [\thread, {thread_id}]
    cmp w3, w2
.endm

// Where the owners differ. A traced thread goes on unless this is a handler; see parallel/trace.rs.
.macro begin_traced thread, otherwise
    ldr w2, [\thread, {thread_traced_id}]
    cmp w3, w2
    b.ne \otherwise
    ldr x3, [\thread, {thread_busy}]
    cbnz x3, \otherwise
    add x3, sp, LINKS + WORK
    str x3, [\thread, {thread_busy}]
.endm

// Equal only if the owners are, and there is no news to look for.
.macro compare_plain_owner thread
    ldp x2, x3, [\thread, {thread_id_place}]
    ldr w2, [x2]
    cmp x2, x3
.endm
