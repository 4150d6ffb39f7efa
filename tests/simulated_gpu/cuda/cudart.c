/* Lets the stand-in runtime, or a workload, call the driver as the CUDA runtime does. */

#include "cudart.h"

#include <string.h>

#include "calls.h"
#include "tracer.h"

static const struct {
    uint32_t id;
    const char *name;
} runtime_calls[] = {
    {211, "cudaLaunchKernel_v7000"},
    {430, "cudaLaunchKernelExC_v11060"},
    {269, "cudaLaunchCooperativeKernel_v9000"},
    {311, "cudaGraphLaunch_v10000"},
    {41, "cudaMemcpyAsync_v3020"},
    {31, "cudaMemcpy_v3020"},
    {161, "cudaMemcpyPeerAsync_v4000"},
    {51, "cudaMemsetAsync_v3020"},
    {49, "cudaMemset_v3020"},
    {131, "cudaStreamSynchronize_v3020"},
    {137, "cudaEventSynchronize_v3020"},
    {165, "cudaDeviceSynchronize_v3020"},
    {135, "cudaEventRecord_v3020"},
    {370, "cudaEventRecordWithFlags_v11010"},
    {138, "cudaEventQuery_v3020"},
    {132, "cudaStreamQuery_v3020"},
    {147, "cudaStreamWaitEvent_v3020"},
    {20, "cudaMalloc_v3020"},
    {22, "cudaFree_v3020"},
    {27, "cudaHostAlloc_v3020"},
    {26, "cudaFreeHost_v3020"},
    {0, NULL},
};

const char *runtime_call_name(uint32_t id) {
    size_t index = 0;
    while (runtime_calls[index].name && runtime_calls[index].id != id) index++;
    return runtime_calls[index].name;
}

uint32_t runtime_call_id(const char *name) {
    size_t length = strlen(name);
    for (size_t index = 0; runtime_calls[index].name; index++)
        if (strncmp(runtime_calls[index].name, name, length) == 0 && runtime_calls[index].name[length] == '_')
            return runtime_calls[index].id;
    return 0;
}

/* What the driver does between these two is part of the runtime call `name`. */
EXPORTED void simulatedRuntimeBegin(const char *name) { begin_runtime_call(name); }

EXPORTED void simulatedRuntimeEnd(int status) { end_traced_call(status); }

/* Calls an exported function inside the runtime call `name`, such as "cudaLaunchKernel". A probe sees
 * the first, and CUPTI only the second. */
EXPORTED int simulatedRuntimeCall(const char *name, int (*function)(WORDS), WORDS) {
    begin_runtime_call(name);
    int status = function(a, b, c, d, e, f, g, h, i, j, k);
    end_traced_call(status);
    return status;
}
