// The meters' entries. Each leaves a `Call` on the stack for `pass`, and acts on its `Outcome`.

    .text
    .balign {ENTRY_BYTES}
    .globl instr_meter_entries
    .type instr_meter_entries, @function
instr_meter_entries:
    .cfi_startproc
    .set .Lmeter_index, 0
    .rept {MOST_METERS}
    endbr64
    mov r11d, offset .Lmeter_index
    jmp 1f
    .balign {ENTRY_BYTES}
    .set .Lmeter_index, .Lmeter_index + 1
    .endr
1:  sub rsp, {FRAME}
    .cfi_adjust_cfa_offset {FRAME}
    mov [rsp], rdi
    mov [rsp + 8], rsi
    mov [rsp + 16], rdx
    mov [rsp + 24], rcx
    mov [rsp + 32], r8
    mov [rsp + 40], r9
    mov [rsp + {index}], r11
    mov [rsp + {frame_pointer}], rbp
    cmp r11d, {FIRST_FIXED}
    jae 2f
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups [rsp + {vectors} + 16 * \n], xmm\n
    .endr
2:  mov rdi, rsp
    call {pass}
    test rdx, rdx
    jnz 3f
    add rsp, {FRAME}
    .cfi_adjust_cfa_offset -{FRAME}
    ret
    .cfi_adjust_cfa_offset {FRAME}
3:  mov r11, rdx
    mov rdi, [rsp]
    mov rsi, [rsp + 8]
    mov rdx, [rsp + 16]
    mov rcx, [rsp + 24]
    mov r8, [rsp + 32]
    mov r9, [rsp + 40]
    add rsp, {FRAME}
    .cfi_adjust_cfa_offset -{FRAME}
    jmp r11
    .cfi_endproc
    .size instr_meter_entries, . - instr_meter_entries
