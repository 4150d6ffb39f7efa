/* The exported functions of libcuda. Each row gives how the function opens, its symbol, its body
 * (`simulated_NAME` in C), the suffix of its per-thread twin, and the CUDA version from which
 * cuGetProcAddress prefers it to an older form. Any opening will do for a new function: they differ
 * only in where a probe can go. */

#include "prologues.inc"

#ifndef PADDING
#define PADDING 0
#endif

    .section .data.rel.ro, "aw"
    .p2align 3
    .globl exports
    .hidden exports
exports:

    .text
    /* Lets a test build a second library whose functions lie elsewhere. */
    .fill PADDING, 1, 0xcc

    /* Devices */
    compare_first  cuInit,                        init
    compare_first  cuDriverGetVersion,            driver_version
    compare_first  cuDeviceGetCount,              device_count
    compare_first  cuDeviceGet,                   device
    compare_first  cuDeviceGetName,               device_name
    compare_first  cuDeviceGetUuid,               device_uuid
    compare_first  cuDeviceGetUuid_v2,            device_uuid, since=11040
    compare_first  cuDeviceTotalMem_v2,           device_bytes
    compare_first  cuDeviceGetAttribute,          device_attribute
    compare_first  cuDeviceComputeCapability,     compute_capability
    compare_first  cuMemGetInfo_v2,               memory_info

    /* Contexts */
    compare_first  cuDevicePrimaryCtxRetain,      retain_primary
    compare_first  cuDevicePrimaryCtxRelease,     release_primary
    push_first     cuDevicePrimaryCtxRelease_v2,  release_primary, since=11000
    compare_first  cuDevicePrimaryCtxReset,       reset_primary
    compare_first  cuDevicePrimaryCtxReset_v2,    reset_primary, since=11000
    compare_first  cuDevicePrimaryCtxSetFlags_v2, set_primary_flags
    compare_first  cuDevicePrimaryCtxGetState,    primary_state
    compare_first  cuCtxCreate_v2,                create_context
    push_first     cuCtxCreate_v3,                create_context_v3, since=11040
    subtract_first cuCtxCreate_v4,                create_context_v4, since=12050
    compare_first  cuCtxDestroy,                  destroy_context
    compare_first  cuCtxDestroy_v2,               destroy_context, since=4000
    push_first     cuCtxSetCurrent,               set_context
    compare_first  cuCtxGetCurrent,               get_context
    compare_first  cuCtxPushCurrent,              push_context
    compare_first  cuCtxPushCurrent_v2,           push_context, since=4000
    compare_first  cuCtxPopCurrent,               pop_context
    subtract_first cuCtxPopCurrent_v2,            pop_context, since=4000
    compare_first  cuCtxGetDevice,                context_device

    /* Modules and libraries */
    compare_first  cuModuleLoad,                  load_module_file
    compare_first  cuModuleLoadData,              load_module
    compare_first  cuModuleLoadDataEx,            load_module
    compare_first  cuModuleLoadFatBinary,         load_module
    compare_first  cuModuleUnload,                unload
    compare_first  cuModuleGetFunction,           get_function
    compare_first  cuModuleGetGlobal_v2,          get_global
    compare_first  cuModuleGetFunctionCount,      count_functions
    compare_first  cuModuleEnumerateFunctions,    list_functions
    compare_first  cuLibraryLoadData,             load_library
    compare_first  cuLibraryLoadFromFile,         load_library_file
    push_first     cuLibraryUnload,               unload
    push_first     cuLibraryGetKernel,            get_function
    compare_first  cuLibraryGetModule,            library_module
    compare_first  cuLibraryGetKernelCount,       count_functions
    compare_first  cuLibraryEnumerateKernels,     list_functions
    subtract_first cuKernelGetFunction,           kernel_function
    compare_first  cuFuncGetName,                 function_name
    push_first     cuKernelGetName,               function_name
    compare_first  cuFuncGetAttribute,            function_attribute
    compare_first  cuKernelGetAttribute,          function_attribute
    compare_first  cuOccupancyMaxActiveBlocksPerMultiprocessor, occupancy

    /* Launches and graphs */
    compare_first  cuLaunchKernel,                launch, _ptsz
    subtract_first cuLaunchKernelEx,              launch_with_config, _ptsz
    compare_first  cuLaunchCooperativeKernel,     launch_cooperative, _ptsz
    compare_first  cuStreamBeginCapture,          begin_capture, _ptsz
    compare_first  cuStreamBeginCapture_v2,       begin_capture, _ptsz, since=10010
    compare_first  cuStreamEndCapture,            end_capture, _ptsz
    compare_first  cuStreamIsCapturing,           is_capturing, _ptsz
    compare_first  cuStreamGetCaptureInfo_v3,     capture_info, _ptsz, since=12030
    compare_first  cuGraphGetNodes,               list_nodes
    compare_first  cuGraphInstantiate,            instantiate
    compare_first  cuGraphInstantiate_v2,         instantiate, since=11000
    compare_first  cuGraphInstantiateWithFlags,   instantiate
    compare_first  cuGraphInstantiateWithParams,  instantiate, _ptsz
    compare_first  cuGraphLaunch,                 launch_graph, _ptsz
    compare_first  cuGraphExecDestroy,            destroy
    compare_first  cuGraphDestroy,                ignore

    /* Streams, events and waits */
    compare_first  cuStreamCreate,                create_stream
    compare_first  cuStreamCreateWithPriority,    create_stream
    compare_first  cuStreamDestroy_v2,            destroy
    compare_first  cuStreamQuery,                 query_stream, _ptsz
    push_first     cuStreamSynchronize,           synchronize_stream, _ptsz
    compare_first  cuLaunchHostFunc,              launch_host_function, _ptsz
    compare_first  cuStreamAddCallback,           add_callback, _ptsz
    compare_first  cuStreamWaitEvent,             wait_for_event, _ptsz
    compare_first  cuEventCreate,                 create_event
    compare_first  cuEventDestroy_v2,             destroy
    compare_first  cuEventRecord,                 record_event, _ptsz
    compare_first  cuEventRecordWithFlags,        record_event, _ptsz
    compare_first  cuEventQuery,                  query_event
    subtract_first cuEventSynchronize,            synchronize_event
    compare_first  cuEventElapsedTime,            time_between
    compare_first  cuEventElapsedTime_v2,         time_between, since=12080
    compare_first  cuCtxSynchronize,              synchronize_current
    push_first     cuCtxSynchronize_v2,           synchronize_context, since=13000

    /* Copies. An Async form shares its body with the plain one, and has a stream as its last argument. */
    compare_first  cuMemcpy,                      copy, _ptds
    compare_first  cuMemcpyAsync,                 copy, _ptsz
    compare_first  cuMemcpyHtoD_v2,               copy_to_device, _ptds
    push_first     cuMemcpyHtoDAsync_v2,          copy_to_device, _ptsz
    compare_first  cuMemcpyDtoH_v2,               copy_to_host, _ptds
    compare_first  cuMemcpyDtoHAsync_v2,          copy_to_host, _ptsz
    compare_first  cuMemcpyDtoD_v2,               copy_on_device, _ptds
    subtract_first cuMemcpyDtoDAsync_v2,          copy_on_device, _ptsz
    compare_first  cuMemcpyPeer,                  copy_to_peer, _ptds
    compare_first  cuMemcpyPeerAsync,             copy_to_peer, _ptsz
    compare_first  cuMemcpy2D_v2,                 copy_2d, _ptds
    compare_first  cuMemcpy2DUnaligned_v2,        copy_2d, _ptds
    compare_first  cuMemcpy2DAsync_v2,            copy_2d, _ptsz
    compare_first  cuMemcpy3D_v2,                 copy_3d, _ptds
    compare_first  cuMemcpy3DAsync_v2,            copy_3d, _ptsz
    compare_first  cuMemcpyBatchAsync,            copy_batch, _ptsz
    compare_first  cuMemcpyBatchAsync_v2,         copy_batch_v2, _ptsz, since=13000

    /* Memsets, likewise */
    compare_first  cuMemsetD8_v2,                 set_8, _ptds
    compare_first  cuMemsetD8Async,               set_8, _ptsz
    compare_first  cuMemsetD16_v2,                set_16, _ptds
    compare_first  cuMemsetD16Async,              set_16, _ptsz
    subtract_first cuMemsetD32_v2,                set_32, _ptds
    compare_first  cuMemsetD32Async,              set_32, _ptsz
    compare_first  cuMemsetD2D8_v2,               set_2d_8, _ptds
    compare_first  cuMemsetD2D8Async,             set_2d_8, _ptsz
    compare_first  cuMemsetD2D16_v2,              set_2d_16, _ptds
    compare_first  cuMemsetD2D16Async,            set_2d_16, _ptsz
    compare_first  cuMemsetD2D32_v2,              set_2d_32, _ptds
    subtract_first cuMemsetD2D32Async,            set_2d_32, _ptsz

    /* Memory */
    compare_first  cuMemAlloc_v2,                 allocate
    subtract_first cuMemAllocPitch_v2,            allocate_pitched
    compare_first  cuMemAllocManaged,             allocate_managed
    push_first     cuMemFree_v2,                  free
    compare_first  cuMemAllocHost_v2,             allocate_pinned
    push_first     cuMemHostAlloc,                allocate_pinned
    compare_first  cuMemFreeHost,                 free_pinned
    compare_first  cuMemHostRegister_v2,          pin
    compare_first  cuMemHostUnregister,           unpin
    compare_first  cuMemHostGetDevicePointer_v2,  pinned_on_device
    compare_first  cuMemGetAddressRange_v2,       address_range
    compare_first  cuPointerGetAttribute,         pointer_attribute

    /* Pools */
    compare_first  cuDeviceGetDefaultMemPool,     default_pool
    compare_first  cuDeviceGetMemPool,            default_pool
    compare_first  cuMemPoolCreate,               create_pool
    compare_first  cuMemAllocAsync,               allocate_pooled, _ptsz
    compare_first  cuMemAllocFromPoolAsync,       allocate_from_pool, _ptsz
    compare_first  cuMemFreeAsync,                free, _ptsz
    compare_first  cuMemPoolTrimTo,               trim_pool

    /* Virtual memory */
    compare_first  cuMemGetAllocationGranularity, granularity
    compare_first  cuMemAddressReserve,           reserve_addresses
    compare_first  cuMemAddressFree,              free_addresses
    compare_first  cuMemCreate,                   create_physical
    push_first     cuMemRelease,                  release_physical
    compare_first  cuMemMap,                      map
    subtract_first cuMemUnmap,                    unmap
    compare_first  cuMemSetAccess,                set_access

    /* The rest */
    compare_first  cuGetProcAddress,              find_export
    compare_first  cuGetProcAddress_v2,           find_export_v2, since=12000
    compare_first  cuGetExportTable,              refuse
    compare_first  cuGetErrorName,                error_name
    compare_first  cuGetErrorString,              error_name
    compare_first  cuFuncSetAttribute,            ignore
    compare_first  cuFuncSetCacheConfig,          ignore
    compare_first  cuMemPoolSetAttribute,         ignore

    /* Clients look for these as they start, and give up on a driver that lacks them. */
    .irp name, cuArray3DCreate_v2, cuArrayDestroy, cuCtxGetLimit, cuCtxGetStreamPriorityRange, cuCtxSetLimit, \
        cuGraphChildGraphNodeGetGraph, cuGraphExecUpdate_v2, cuGraphNodeFindInClone, cuGraphReleaseUserObject, \
        cuGraphRetainUserObject, cuGraphicsUnmapResources, cuGraphicsUnregisterResource, cuIpcOpenEventHandle, \
        cuLinkDestroy, cuMemImportFromShareableHandle, cuMemPoolDestroy, \
        cuMemPoolImportFromShareableHandle, cuMemPoolImportPointer, cuMemPoolSetAccess, cuMipmappedArrayCreate, \
        cuMipmappedArrayDestroy, cuMipmappedArrayGetLevel, cuStreamGetCtx, cuSurfObjectCreate, \
        cuSurfObjectDestroy, cuTexObjectCreate, cuTexObjectDestroy, cuThreadExchangeStreamCaptureMode, \
        cuUserObjectCreate, cuUserObjectRelease, cuLinkCreate_v2, cuLinkAddData_v2, cuLinkComplete, \
        cuTensorMapEncodeTiled
    compare_first \name, refuse
    .endr

    .section .data.rel.ro
    .quad 0

    .section .note.GNU-stack, "", @progbits
