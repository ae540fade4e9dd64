// See hooks.rs. On the fast path, rcx is the Thread and r8 the start of the cells.

.macro hook name
    .p2align 5
    .globl instr_\name
    .type instr_\name, @function
instr_\name:
    .cfi_startproc
.endm

.macro end_hook name
    .cfi_endproc
    .size instr_\name, . - instr_\name
.endm

// The word at rsp - 8 is left alone: it holds the destination of a jump.
.macro save_few
    mov [rsp - 16], rax
    mov [rsp - 24], rcx
    mov [rsp - 32], rdx
.endm
.macro restore_few
    mov rax, [rsp - 16]
    mov rcx, [rsp - 24]
    mov rdx, [rsp - 32]
.endm
.macro save_more
    mov [rsp - 40], rsi
    mov [rsp - 48], rdi
    mov [rsp - 56], r8
    mov [rsp - 64], r9
.endm
.macro restore_more
    mov rsi, [rsp - 40]
    mov rdi, [rsp - 48]
    mov r8, [rsp - 56]
    mov r9, [rsp - 64]
.endm

.macro go_slow hook
    lea rsp, [rsp - 8]
    .cfi_adjust_cfa_offset 8
    push \hook
    .cfi_adjust_cfa_offset 8
    jmp instr_save_all
    .cfi_adjust_cfa_offset -16
.endm

// For the frequent hooks, so that a module which cannot record runs no slower than one that does.
.macro go_slow_if_enabled hook
    cmp byte ptr [rip + {disabled}], 0
    je 9f
    ret
9:  go_slow \hook
.endm

// Turns the thread's word in rcx into the Thread, unless the thread or the module is new, or the process forked.
.macro find_thread otherwise
    btr rcx, 63
    test rcx, rcx
    jz \otherwise
    cmp qword ptr [rip + instr_attachment + {module_base}], 0
    je \otherwise
.endm

// Samples belong to the innermost timed call, so they are read before that changes.
.macro check_news otherwise
    mov rax, [rcx + {thread_news}]
    mov rax, [rax]
    cmp rax, [rcx + {thread_seen}]
    jne \otherwise
.endm

// A new thread on a reused stack finds its predecessor's word.
.macro check_owner otherwise
    mov eax, fs:[{THREAD_ID}]
    cmp eax, [rcx + {thread_id}]
    jne \otherwise
.endm

// Where check_owner has failed. A traced thread goes on unless this is a handler; see parallel/trace.rs.
.macro or_trace again, otherwise
    cmp eax, [rcx + {thread_traced_id}]
    jne \otherwise
    cmp qword ptr [rcx + {thread_busy}], 0
    jne \otherwise
    mov [rcx + {thread_busy}], rsp
    jmp \again
.endm

// The end of a fast path.
.macro finish
    cmp rsp, [rcx + {thread_busy}]
    je instr_traced
    restore_more
    restore_few
    ret
.endm

// Gives the time since the last probe to the node of the frame at rsi. Leaves the thread's cell in rdi and its
// clock in rdx. If a handler's probes got in between, they took that time, and the exchange fails. Trying again would
// never end in a program that steps itself.
.macro charge
    mov rdi, [rcx + {thread_cell}]
    rdtsc
    shl rdx, 32
    or rdx, rax
    mov rax, [rdi + {cell_last}]
    cmp rdx, rax
    cmovb rdx, rax
    cmpxchg [rdi + {cell_last}], rdx
    cmovne rdx, rax
    add rax, [rcx + {thread_cost}]
    sub rdx, rax
    mov eax, [rsi + {frame_node}]
    add [r8 + rax + {node_ticks}], rdx
    add [rdi + {cell_clock}], rdx
    mov rdx, [rdi + {cell_clock}]
.endm

.macro publish_limit register
    and \register, [rcx + {thread_limit_mask}]
    mov fs:[{EXIT_LIMIT}], \register
.endm
.macro set_limit register
    mov [rcx + {thread_limit}], \register
    publish_limit \register
.endm

.section .text.hooks, "ax", @progbits

// The carry flag says whether the probe took one from the function's countdown.
hook enter
    save_few
    mov rax, [rsp]
    mov edx, [rax + {NUMBER}]
    mov rcx, fs:[{THREAD_WORD}]
    jnc .Lenter_uncounted
    btr rcx, 63
    add edx, [rip + instr_attachment + {module_first}]
.Lenter_timed:
    dec dword ptr [rcx + 4 * rdx + {COUNTDOWNS}]
    check_owner .Lenter_traced
.Lenter_owned:
    check_news .Lenter_slow
    save_more
    mov r8, [rcx + {thread_store}]
    mov esi, [rcx + {thread_top}]
    cmp esi, [rcx + {thread_last_top}]
    jae .Lenter_give_up
    add rsi, [rcx + {thread_frames}]

    // Find the node, in r9, for function edx under node edi.
    mov edi, [rsi + {frame_node}]
.Lenter_look_up:
    imul eax, edx, {HASH_FACTOR}
    shr eax, {HASH_SHIFT}
    add eax, edi
    shr eax, 6
    and eax, [rcx + {thread_mask}]
    mov r9, [rcx + {thread_buckets}]
    mov eax, [r9 + 4 * rax]
.Lenter_next:
    test eax, eax
    jz .Lenter_no_node
    lea r9, [r8 + rax]
    mov eax, [r9 + {link_next}]
    cmp edx, [r9 + {link_key}]
    jne .Lenter_next
    cmp edi, [r9 + {link_owner}]
    jne .Lenter_next

    // At an unfamiliar distance from the top frame, there may be untimed callers, stale frames or another stack.
    lea rdx, [rsp + 8]
    mov rax, [rsi + {frame_sp}]
    sub rax, rdx
    jb .Lenter_give_up
    sub eax, [r9 + {node_least}]
    cmp eax, [r9 + {node_spread}]
    ja .Lenter_give_up
    mov eax, [r9 + {node_function}]
    dec dword ptr [r8 + rax + {function_until_review}]
    js .Lenter_review
    inc qword ptr [r9 + {node_calls}]

    charge
    mov eax, [r9 + {node_target}]
    mov [rdi + {cell_current}], eax
    // The node and the function cell lie in the same order in a Node and in a Frame.
    mov r9, [r9 + {node_target}]
    mov rax, r9
    shr rax, 32
    add r8, rax
    lea rax, [rsp + 8]
    cmp rax, [rsi + {frame_sp}]
    je .Lenter_tail_call
.Lenter_push:
    // A handler needs a valid frame after it is published, and may have used its place before.
    mov [rsi + {FRAME_BYTES} + {frame_sp}], rax
    mov [rsi + {FRAME_BYTES} + {frame_node}], r9
    add dword ptr [rcx + {thread_top}], {FRAME_BYTES}
    mov esi, [rcx + {thread_top}]
    mov rdi, [rcx + {thread_frames}]
    mov [rdi + rsi + {frame_sp}], rax
    mov [rdi + rsi + {frame_node}], r9
    set_limit rax
    cmp dword ptr [r8 + {function_opener}], 0
    jne .Lenter_done
    mov [r8 + {function_opened_at}], rdx
    mov [r8 + {function_opener}], esi
.Lenter_done:
    finish

.Lenter_traced:
    or_trace .Lenter_owned, .Lenter_slow

.Lenter_tail_call:
    // A cycle of tail calls takes no more frames than it has functions.
    cmp dword ptr [r8 + {function_opener}], 0
    je .Lenter_push
    mov [rsi + {frame_node}], r9d
    jmp .Lenter_done

.Lenter_no_node:
    cmp edi, [rcx + {thread_overflow}]
    mov edi, [rcx + {thread_overflow}]
    jne .Lenter_look_up
    jmp .Lenter_give_up
.Lenter_review:
    inc dword ptr [r8 + rax + {function_until_review}]
.Lenter_give_up:
    restore_more
.Lenter_slow:
    restore_few
    go_slow_if_enabled {ENTER}

    // Where the coarse clock drives sampling, the thread's word sends every call here to look at it. A watched
    // import's probe does so anyway; see throttle/watched.rs. Either way the next exit is to look again.
.Lenter_uncounted:
    find_thread .Lenter_slow
    check_news .Lenter_slow
    add edx, [rip + instr_attachment + {module_first}]
    inc dword ptr [rcx + 4 * rdx + {COUNTDOWNS}]
    jg .Lenter_timed
    lea rax, [rcx + 4 * rdx + {COUNTDOWNS}]
    mov [rcx + {thread_entered}], rax
    mov qword ptr fs:[{EXIT_LIMIT}], 0
    restore_few
    ret
end_hook enter

// Closes the frames that were entered with the stack pointer at rsp + offset.
.macro exit_hook name, hook, offset
hook \name
    save_few
    mov rcx, fs:[{THREAD_WORD}]
    find_thread 5f
    check_news 5f
    mov qword ptr [rcx + {thread_entered}], 0
    lea rdx, [rsp + \offset]
    cmp rdx, [rcx + {thread_limit}]
    jb 3f
    check_owner 7f
6:  save_more
    mov r8, [rcx + {thread_store}]
    mov esi, [rcx + {thread_top}]
    mov r9d, esi
    add rsi, [rcx + {thread_frames}]
    cmp rdx, [rsi + {frame_sp}]
    jne 4f
    charge
1:  mov eax, [rsi + {frame_function}]
    test al, {SPECIAL}
    jnz 4f
    cmp r9d, [r8 + rax + {function_opener}]
    jne 2f
    mov rdi, rdx
    sub rdi, [r8 + rax + {function_opened_at}]
    mov dword ptr [r8 + rax + {function_opener}], 0
    add [r8 + rax + {function_inclusive}], rdi
2:  sub r9d, {FRAME_BYTES}
    sub rsi, {FRAME_BYTES}
    mov [rcx + {thread_top}], r9d
    lea rax, [rsp + \offset]
    cmp rax, [rsi + {frame_sp}]
    je 1b
    mov rax, [rsi + {frame_sp}]
    set_limit rax
    mov eax, [rsi + {frame_node}]
    mov rdi, [rcx + {thread_cell}]
    mov [rdi + {cell_current}], eax
    finish
3:  mov rax, [rcx + {thread_limit}]
    publish_limit rax
    restore_few
    ret
7:  or_trace 6b, 5f
4:  restore_more
5:  restore_few
    go_slow_if_enabled \hook
end_hook \name
.endm

    exit_hook leave, {LEAVE}, 8
    exit_hook resume, {RESUME}, 0

// Frames stay open over the jump if the caller has a probe at the return address.
hook jump_away
    save_few
    mov rcx, fs:[{THREAD_WORD}]
    find_thread 2f
    check_news 2f
    lea rdx, [rsp + 8]
    cmp rdx, [rcx + {thread_limit}]
    jb 1f
    jne 2f
    // Hand-written code may have data there. This module's copies follow the hooks; the slow path knows the rest.
    mov rax, [rdx]
    lea rcx, [rip]
    neg rcx
    add rcx, rax
    shr rcx, 28
    jnz 2f
    cmp byte ptr [rax], {EXIT_CHECK_START}
    jne 2f
    cmp dword ptr [rax + 2], {EXIT_CHECK_REST}
    jne 2f
1:  restore_few
    ret
2:  restore_few
    go_slow {JUMP_AWAY}
end_hook jump_away

// Goes on from `finish`, and saves the rest of what `trace` may change. To set the flags would take longer than all that.
hook traced
    lea rsp, [rsp - 64]
    .cfi_adjust_cfa_offset 64
    push rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -80
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    push r10
    push r11
    pushfq
    xor eax, eax
    test dword ptr [rsp], {UNUSUAL_FLAGS}
    jnz 1f
    sub rsp, 32 + 6 * 16
    and rsp, -16
    .irp n, 0, 1, 2, 3, 4, 5
    movaps [rsp + 32 + 16 * \n], xmm\n
    .endr
    call {trace}
    .irp n, 0, 1, 2, 3, 4, 5
    movaps xmm\n, [rsp + 32 + 16 * \n]
    .endr
1:  test al, al
    mov r10, [rbp - 8]
    mov r11, [rbp - 16]
    leave
    .cfi_def_cfa rsp, 72
    .cfi_restore rbp
    lea rsp, [rsp + 64]
    .cfi_def_cfa_offset 8
    restore_more
    restore_few
    jz 2f
    ret
2:  go_slow {TRACED}
end_hook traced

hook enter_keeping_flags
    go_slow {ENTER}
end_hook enter_keeping_flags

hook leave_keeping_flags
    go_slow {LEAVE}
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

// Saves what compiled code may change. That code uses no AVX, so the upper parts of the vector registers stay.
hook save_all
    .cfi_def_cfa_offset 24
    push rbp
    .cfi_def_cfa_offset 32
    .cfi_offset rbp, -32
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push \register
    .endr
    pushfq
    // Clears the direction flag, and the trap flag of a program that steps itself: with signals blocked, a trap kills.
    push 0
    popfq
    sub rsp, 16 * 16
    and rsp, -16
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps [rsp + 16 * \n], xmm\n
    .endr
    lea rdi, [rbp + 8]
    mov rsi, [rbp]
    call {slow_path}
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, [rsp + 16 * \n]
    .endr
    lea rsp, [rbp - 10 * 8]
    popfq
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop \register
    .endr
    pop rbp
    .cfi_def_cfa rsp, 24
    lea rsp, [rsp + 16]
    .cfi_def_cfa_offset 8
    ret
end_hook save_all
