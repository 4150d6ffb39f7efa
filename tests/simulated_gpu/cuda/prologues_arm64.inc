/* The three ways to open a function, on arm64. */

/* Passes on three words of stack arguments, which is enough for cuLaunchKernel, and then the export. */
.macro call_with_frame name
    sub sp, sp, 48
    .cfi_def_cfa_offset 48
    stp x29, x30, [sp, 32]
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    add x29, sp, 32
    ldp x9, x10, [sp, 48]
    stp x9, x10, [sp]
    ldr x9, [sp, 64]
    adrp x10, .Lexport_\name
    add x10, x10, :lo12:.Lexport_\name
    stp x9, x10, [sp, 16]
    bl dispatch
    ldp x29, x30, [sp, 32]
    .cfi_restore x29
    .cfi_restore x30
    add sp, sp, 48
    .cfi_def_cfa_offset 0
.endm

/* As driver 535: the first instruction is emulated. */
.macro compare_first name, body, twin, since=0
    begin \name, \body, \since
    adrp x9, shut_down
    ldr w9, [x9, :lo12:shut_down]
    cbnz w9, 1f
    call_with_frame \name
    ret
1:  mov w0, 4
    ret
    end \name, \body, \twin, \since
.endm

/* The second is emulated, after a landing pad. */
.macro push_first name, body, twin, since=0
    begin \name, \body, \since
    hint 34 /* bti c */
    b 1f
    nop
1:  call_with_frame \name
    ret
    end \name, \body, \twin, \since
.endm

/* It signs its return address, so a probe on the emulated second instruction would kill the job. */
.macro subtract_first name, body, twin, since=0
    begin \name, \body, \since
    hint 25 /* paciasp */
    .cfi_negate_ra_state
    adrp x9, shut_down
    call_with_frame \name
    hint 29 /* autiasp */
    .cfi_negate_ra_state
    ret
    end \name, \body, \twin, \since
.endm
