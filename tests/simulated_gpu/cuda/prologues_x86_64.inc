/* The three ways to open a function, on x86-64. */

/* Passes on five words of stack arguments, which is enough for cuLaunchKernel, and then the export. */
.macro call_with_frame name
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    lea .Lexport_\name(%rip), %rax
    push %rax
    .irp offset, 48, 40, 32, 24, 16
    push \offset(%rbp)
    .endr
    call dispatch
    leave
    .cfi_def_cfa %rsp, 8
    .cfi_restore %rbp
    ret
.endm

/* As drivers 535 and 595: the first instruction would be single-stepped, the second is emulated. */
.macro compare_first name, body, twin, since=0
    begin \name, \body, \since
    cmpl $0x321cba00, shut_down(%rip)
    je 1f
    call_with_frame \name
1:  mov $4, %eax
    ret
    end \name, \body, \twin, \since
.endm

/* As driver 575. */
.macro push_first name, body, twin, since=0
    begin \name, \body, \since
    call_with_frame \name
    end \name, \body, \twin, \since
.endm

/* Nothing is emulated before the stack pointer moves, so the probe must stay at the entry. */
.macro subtract_first name, body, twin, since=0
    begin \name, \body, \since
    endbr64
    sub $8, %rsp
    .cfi_adjust_cfa_offset 8
    lea .Lexport_\name(%rip), %rax
    push %rax
    .cfi_adjust_cfa_offset 8
    .rept 5
    push 56(%rsp)
    .cfi_adjust_cfa_offset 8
    .endr
    call dispatch
    add $56, %rsp
    .cfi_adjust_cfa_offset -56
    ret
    end \name, \body, \twin, \since
.endm
