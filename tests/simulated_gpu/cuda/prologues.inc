/* Macros that each make an exported function. All lead to `dispatch`, but they open in the different
 * ways that real drivers do, since that decides where a probe can go. */

/* Also adds the function's `struct export` to the table. */
.macro begin name, body, since
    .section .rodata
.Lsymbol_\name:
    .asciz "\name"
    .section .data.rel.ro
.Lexport_\name:
    .quad .Lsymbol_\name, .Lcode_\name, simulated_\body, \since
    .text
    .p2align 4
    .globl \name
    .type \name, @function
\name:
.Lcode_\name:
    .cfi_startproc
.endm

/* `twin` is the suffix of the form that uses the per-thread default stream, if there is one. */
.macro end name, body, twin, since
    .cfi_endproc
    .size \name, . - \name
    .ifnb \twin
    push_first \name\twin, \body, since=\since
    .endif
.endm

#ifdef __aarch64__
#include "prologues_arm64.inc"
#else
#include "prologues_x86_64.inc"
#endif

    .local shut_down
    .comm shut_down, 4, 4
