// Untimed polls of a single request; see parallel/mpi/polls.rs, which takes over unless the poll finds nothing.
// In a loop that misses the cache, each instruction here keeps the processor from reaching the next miss.

.macro poll name, requests, outcome, status, count
gate_function \name
.ifnb \count
    cmp \count, 1
    jne instr_gate_route
.endif
    mov rax, [rsp]
    cmp rax, [r11 + {gate_site}]
    jne instr_gate_route
    mov rax, fs:[{THREAD_WORD}]
    btr rax, 63
    jnc instr_gate_route
    cmp qword ptr [rip + instr_attachment + {module_base}], 0
    je instr_gate_route
    cmp qword ptr [rax + {open_call}], 0
    jne instr_gate_route
    // A handle may have four bytes, and be the last thing in its page.
    mov r10, \requests
    and r10, -8
    jz instr_gate_route
    mov r10, [r10]
    mov [rax + {poll_word}], r10
    mov r10d, [r11 + {gate_function}]
    inc dword ptr [rax + 4 * r10 + {COUNTDOWNS}]
    jg 3f
    cmp \status, [rax + {poll_status_ignore}]
    jne 1f
    lea \status, [rax + {poll_status}]
1:  sub rsp, 72
    .cfi_adjust_cfa_offset 72
    not r10d
    mov [rsp], esp
    mov [rsp + 4], r10d
    mov [rsp + 8], rax
    mov [rsp + 16], r11
    mov [rsp + 24], \requests
    mov [rsp + 32], \outcome
    mov [rsp + 40], \status
.ifnb \count
    // Where there are indices, they are in whichever of these is not the outcome.
    .ifc \outcome, rcx
    mov [rsp + 48], rdx
    .else
    mov [rsp + 48], rcx
    .endif
.endif
    mov [rax + {open_call}], rsp
    call [r11]
    mov r10, [rsp + 8]
    mov \outcome, [rsp + 32]
    mov qword ptr [rsp], 0
    mov qword ptr [r10 + {open_call}], 0
    test eax, eax
    jnz 2f
    cmp [\outcome], eax
    jne 2f
    add rsp, 72
    .cfi_adjust_cfa_offset -72
    ret

2:  .cfi_adjust_cfa_offset 72
.ifnb \count
    mov \count, 1
    .ifc \outcome, rcx
    mov rdx, [rsp + 48]
    .else
    mov rcx, [rsp + 48]
    .endif
.endif
    mov r11, [rsp + 16]
    mov \requests, [rsp + 24]
    mov \status, [rsp + 40]
    add rsp, 72
    .cfi_adjust_cfa_offset -72
    mov [r10 + {poll_result}], rax
    mov rax, \requests
    and eax, 7
    lea rax, [r10 + rax + {poll_word}]
    mov [r10 + {poll_handles}], rax
    jmp instr_gate_route
3:  dec dword ptr [rax + 4 * r10 + {COUNTDOWNS}]
    jmp instr_gate_route
end_gate_function \name
.endm

poll test, rdi, rsi, rdx
poll test_any, rsi, rcx, r8, edi
poll test_all, rsi, rdx, rcx, edi
poll test_some, rsi, rdx, r8, edi
