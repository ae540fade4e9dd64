// See gates.rs. A gate's code arrives here with the Gate in r11, and all else as the caller left it.

.macro gate_function name
    .p2align 4
    .globl instr_gate_\name
    .type instr_gate_\name, @function
instr_gate_\name:
    .cfi_startproc
    endbr64
.endm

.macro end_gate_function name
    .cfi_endproc
    .size instr_gate_\name, . - instr_gate_\name
.endm

// Builds a Call at rsp.
.macro save_call
    sub rsp, {FRAME}
    .cfi_adjust_cfa_offset {FRAME}
    mov [rsp + {registers}], rdi
    mov [rsp + {registers} + 8], rsi
    mov [rsp + {registers} + 16], rdx
    mov [rsp + {registers} + 24], rcx
    mov [rsp + {registers} + 32], r8
    mov [rsp + {registers} + 40], r9
    movaps [rsp + {vectors}], xmm0
    movaps [rsp + {vectors} + 16], xmm1
    lea rax, [rsp + {FRAME} + 8]
    mov [rsp + {stack}], rax
.endm

// al tells a variadic function how many vector registers may hold arguments.
.macro load_arguments call
    mov rdi, [\call + {registers}]
    mov rsi, [\call + {registers} + 8]
    mov rdx, [\call + {registers} + 16]
    mov rcx, [\call + {registers} + 24]
    mov r8, [\call + {registers} + 32]
    mov r9, [\call + {registers} + 40]
    movaps xmm0, [\call + {vectors}]
    movaps xmm1, [\call + {vectors} + 16]
    mov eax, 2
.endm

.text

gate_function route
    save_call
    mov [rsp + {result}], r11
    mov rdi, r11
    mov rsi, [rsp + {FRAME}]
    mov rdx, rsp
    call {route}
    test rax, rax
    jnz 1f
    mov rax, rdx
    add rsp, {FRAME}
    .cfi_adjust_cfa_offset -{FRAME}
    ret
1:  .cfi_adjust_cfa_offset {FRAME}
    mov r10, rax
    mov r11, [rsp + {result}]
    load_arguments rsp
    add rsp, {FRAME}
    .cfi_adjust_cfa_offset -{FRAME}
    jmp r10
end_gate_function route

gate_function run
    save_call
    mov rdi, r11
    mov rsi, rsp
    call {run}
    mov rax, [rsp + {result}]
    movaps xmm0, [rsp + {vectors}]
    add rsp, {FRAME}
    .cfi_adjust_cfa_offset -{FRAME}
    call instr_leave
    ret
end_gate_function run

gate_function forward
    push rbx
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbx, -16
    sub rsp, {STACK_BYTES}
    .cfi_adjust_cfa_offset {STACK_BYTES}
    mov rbx, rdi
    mov r11, rsi
    mov rsi, [rbx + {stack}]
    // Word by word, as they were stored: a wider load would have to wait for the stores.
    .set .Lgate_offset, 0
    .rept {STACK_BYTES} / 8
    mov rax, [rsi + .Lgate_offset]
    mov [rsp + .Lgate_offset], rax
    .set .Lgate_offset, .Lgate_offset + 8
    .endr
    load_arguments rbx
    call r11
    mov [rbx + {result}], rax
    movaps [rbx + {vectors}], xmm0
    add rsp, {STACK_BYTES}
    .cfi_adjust_cfa_offset -{STACK_BYTES}
    pop rbx
    .cfi_adjust_cfa_offset -8
    .cfi_restore rbx
    ret
end_gate_function forward
