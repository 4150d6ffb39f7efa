/* Lets a workload call the driver as the CUDA runtime does. */

#include "cudart.h"

#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "tracer.h"

static const struct {
    uint32_t id;
    const char *name;
} runtime_calls[] = {
    {211, "cudaLaunchKernel_v7000"},      {430, "cudaLaunchKernelExC_v11060"},  {311, "cudaGraphLaunch_v10000"},
    {41, "cudaMemcpyAsync_v3020"},        {31, "cudaMemcpy_v3020"},             {51, "cudaMemsetAsync_v3020"},
    {49, "cudaMemset_v3020"},             {131, "cudaStreamSynchronize_v3020"}, {137, "cudaEventSynchronize_v3020"},
    {165, "cudaDeviceSynchronize_v3020"}, {135, "cudaEventRecord_v3020"},       {138, "cudaEventQuery_v3020"},
    {0, NULL},
};

const char *runtime_call_name(uint32_t id) {
    size_t index = 0;
    while (runtime_calls[index].name && runtime_calls[index].id != id) index++;
    return runtime_calls[index].name;
}

static uint32_t runtime_call_id(const char *name) {
    size_t length = strlen(name);
    for (size_t index = 0; runtime_calls[index].name; index++)
        if (strncmp(runtime_calls[index].name, name, length) == 0 && runtime_calls[index].name[length] == '_')
            return runtime_calls[index].id;
    abort();
}

/* Calls an exported function inside the runtime call `name`, such as "cudaLaunchKernel". A probe sees
 * the first, and CUPTI only the second. */
EXPORTED int simulatedRuntimeCall(const char *name, int (*function)(WORDS), WORDS) {
    begin_traced_call(RUNTIME_CALLS, runtime_call_id(name));
    int status = function(a, b, c, d, e, f, g, h, i, j, k);
    end_traced_call(status);
    return status;
}
