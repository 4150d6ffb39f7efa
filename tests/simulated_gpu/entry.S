/* The exported functions of libcuda. Each is a wrapper around `simulated_NAME`, and opens in one
 * of the ways that real drivers do, since that decides where a probe can go. */

#ifndef PADDING
#define PADDING 0
#endif

    .text
    /* Lets a test build a second library whose functions lie elsewhere. */
    .fill PADDING, 1, 0xcc

.macro begin name
    .p2align 4
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

/* Passes on six words of stack arguments, which is enough for cuLaunchKernel. */
.macro call_with_frame body
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    .irp offset, 56, 48, 40, 32, 24, 16
    push \offset(%rbp)
    .endr
    call simulated_\body
    leave
    .cfi_def_cfa %rsp, 8
    .cfi_restore %rbp
    ret
.endm

/* As drivers 535 and 595: the first instruction would be single-stepped, the second is emulated. */
.macro compare_first name, body
    begin \name
    cmpl $0x321cba00, shut_down(%rip)
    je 1f
    call_with_frame \body
1:  mov $4, %eax
    ret
    end \name
.endm

/* As driver 575. */
.macro push_first name, body
    begin \name
    call_with_frame \body
    end \name
.endm

/* Nothing is emulated before the stack pointer moves, so the probe must stay at the entry. */
.macro subtract_first name, body
    begin \name
    endbr64
    sub $8, %rsp
    .cfi_adjust_cfa_offset 8
    .rept 6
    push 56(%rsp)
    .cfi_adjust_cfa_offset 8
    .endr
    call simulated_\body
    add $56, %rsp
    .cfi_adjust_cfa_offset -56
    ret
    end \name
.endm

    compare_first  cuInit,                        init
    compare_first  cuDeviceGetCount,              device_count
    compare_first  cuDeviceGet,                   device
    compare_first  cuDevicePrimaryCtxSetFlags_v2, set_context_flags
    compare_first  cuDevicePrimaryCtxRetain,      retain_context
    push_first     cuCtxSetCurrent,               set_context
    compare_first  cuModuleLoadData,              load_module
    compare_first  cuModuleGetFunction,           get_function
    compare_first  cuMemAlloc_v2,                 allocate
    push_first     cuMemFree_v2,                  free
    compare_first  cuMemAllocHost_v2,             allocate_pinned
    compare_first  cuLaunchKernel,                launch
    push_first     cuLaunchKernel_ptsz,           launch
    subtract_first cuLaunchKernelEx,              launch_with_config
    compare_first  cuLaunchCooperativeKernel,     launch_cooperative
    compare_first  cuCtxSynchronize,              synchronize_context
    push_first     cuStreamSynchronize,           synchronize_stream
    compare_first  cuEventCreate,                 create_event
    compare_first  cuEventRecord,                 record_event
    compare_first  cuEventQuery,                  query_event
    subtract_first cuEventSynchronize,            synchronize_event
    compare_first  cuMemcpyHtoD_v2,               copy_to_device
    push_first     cuMemcpyHtoDAsync_v2,          copy_to_device_async
    compare_first  cuMemcpyDtoH_v2,               copy_to_host
    compare_first  cuMemcpyDtoHAsync_v2,          copy_to_host_async

    .lcomm shut_down, 4
    .section .note.GNU-stack, "", @progbits
