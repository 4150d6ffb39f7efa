/* What the stand-in for NVML tells of processes. Like the real one, it credits one PID in each sample. */

#include <string.h>
#include <time.h>

#include "nvml_parts.h"

enum { SAMPLES_KEPT = 72 };
enum list { COMPUTE, GRAPHICS, MPS_CLIENTS };

/* The host's PID for a process, as drivers give it to a caller in a container. */
static unsigned shown_pid(unsigned pid, bool is_for_list) {
    long outsider = number_in("SIMULATED_NVML_OUTSIDER", 0);
    bool is_translated = outsider ? pid != outsider : is_for_list && is_listed("SIMULATED_NVML_QUIRKS", "lists-own-pids");
    return pid + (is_translated ? 0 : number_in("SIMULATED_NVML_PID_SHIFT", 0));
}

/* One entry for each process, however many contexts it has. Returns their number. */
static unsigned find_processes(nvmlDevice_t device, enum list list, nvmlProcessInfo_t *found) {
    unsigned count = 0, instance = device->slot == WHOLE_CARD ? ~0u : device->slot + 1u;
    nvmlProcessInfo_t blank = {.gpuInstanceId = instance, .computeInstanceId = instance == ~0u ? ~0u : 0};
    long server = number_in("SIMULATED_NVML_MPS_SERVER", 0), display = number_in("SIMULATED_NVML_DISPLAY_SERVER", 0);

    for (const struct context *context = timeline->contexts; context < timeline->contexts + CONTEXTS; context++) {
        if (!is_live_on(context, device) || context->pid == number_in("SIMULATED_NVML_OUTSIDER", 0)) continue;
        unsigned entry = 0, pid = shown_pid(context->pid, true);
        while (entry < count && found[entry].pid != pid) entry++;
        if (entry == count) found[count++] = blank;
        found[entry].pid = pid;
        found[entry].usedGpuMemory += context->bytes;
    }

    if (list == (server ? MPS_CLIENTS : COMPUTE)) return count;
    found[0] = blank;
    found[0].pid = list == COMPUTE ? server : display;
    found[0].usedGpuMemory = 30 << 20;
    return list == COMPUTE ? count > 0 : list == GRAPHICS && display && device->card == 0;
}

static nvmlReturn_t write_list(nvmlDevice_t device, enum list list, unsigned *count, nvmlProcessInfo_t *records) {
    if (is_partitioned(device) && device->slot == WHOLE_CARD) return NVML_ERROR_NO_PERMISSION;
    nvmlProcessInfo_t found[CONTEXTS];
    size_t room = *count, size = number_in("SIMULATED_NVML_RECORD_BYTES", sizeof *records);
    *count = is_listed("SIMULATED_NVML_QUIRKS", "lists-nothing") ? 0 : find_processes(device, list, found);
    if (*count > room) return NVML_ERROR_INSUFFICIENT_SIZE;

    if (is_listed("SIMULATED_NVML_QUIRKS", "clears-buffer")) memset(records, 0, room * size);
    for (unsigned entry = 0; entry < *count; entry++)
        memcpy(memset((char *)records + entry * size, 0, size), &found[entry], size < sizeof *found ? size : sizeof *found);
    return NVML_SUCCESS;
}

#define LISTER(name, list)                                                          \
    EXPORT name(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *records) { \
        ENTER(device);                                                              \
        return write_list(device, list, count, records);                            \
    }

LISTER(nvmlDeviceGetComputeRunningProcesses_v2, COMPUTE)
LISTER(nvmlDeviceGetComputeRunningProcesses_v3, COMPUTE)
LISTER(nvmlDeviceGetGraphicsRunningProcesses_v2, GRAPHICS)
LISTER(nvmlDeviceGetGraphicsRunningProcesses_v3, GRAPHICS)
LISTER(nvmlDeviceGetMPSComputeRunningProcesses_v2, MPS_CLIENTS)
LISTER(nvmlDeviceGetMPSComputeRunningProcesses_v3, MPS_CLIENTS)

static uint64_t unix_microseconds(uint64_t time) {
    static uint64_t offset;
    if (!offset) {
        struct timespec wall;
        clock_gettime(CLOCK_REALTIME, &wall);
        offset = wall.tv_sec * 1000 * MILLISECOND + wall.tv_nsec - now();
    }
    return (time + offset) / MICROSECOND;
}

/* Each credited process's mean over the samples since `since`. Returns their number. */
static unsigned find_shares(nvmlDevice_t device, nvmlProcessUtilizationSample_t *shares, unsigned room, uint64_t since) {
    unsigned samples = 0, count = 0;
    for (uint64_t end = last_period_end(); end >= PERIOD && samples < SAMPLES_KEPT; end -= PERIOD, samples++) {
        if (unix_microseconds(end) <= since) break;
        struct load load = load_between(device, end - PERIOD, end);
        unsigned entry = 0, pid = number_in("SIMULATED_NVML_MPS_SERVER", shown_pid(load.pid, false));
        while (entry < count && shares[entry].pid != pid) entry++;
        if (load.percent == 0 || load.pid == 0 || entry == room) continue;
        if (entry == count) shares[count++] = (nvmlProcessUtilizationSample_t){.pid = pid, .timeStamp = unix_microseconds(end)};
        shares[entry].smUtil += load.percent;
    }
    for (unsigned entry = 0; entry < count; entry++) shares[entry].smUtil = (shares[entry].smUtil + samples - 1) / samples;
    return count;
}

static bool is_blackwell(void) { return is_listed("SIMULATED_NVML_QUIRKS", "blackwell"); }

EXPORT nvmlDeviceGetArchitecture(nvmlDevice_t device, unsigned *architecture) {
    ENTER(device);
    *architecture = is_blackwell() ? NVML_DEVICE_ARCH_BLACKWELL : NVML_DEVICE_ARCH_HOPPER;
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetProcessesUtilizationInfo(nvmlDevice_t device, nvmlProcessesUtilizationInfo_t *request) {
    ENTER(device);
    if (request->version != nvmlProcessesUtilizationInfo_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (is_partitioned(device)) return NVML_ERROR_NOT_SUPPORTED;
    nvmlProcessUtilizationSample_t found[SAMPLES_KEPT];
    unsigned room = request->processSamplesCount, count = find_shares(device, found, SAMPLES_KEPT, request->lastSeenTimeStamp);
    request->processSamplesCount = count;
    if (!request->procUtilArray || count > room) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned entry = 0; entry < count; entry++)
        request->procUtilArray[entry] = (nvmlProcessUtilizationInfo_v1_t){
            .timeStamp = found[entry].timeStamp, .pid = found[entry].pid, .smUtil = found[entry].smUtil};
    return count ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

EXPORT nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *shares, unsigned *count,
                                       unsigned long long since) {
    ENTER(device);
    if (is_partitioned(device)) return NVML_ERROR_NOT_SUPPORTED;
    unsigned room = *count;
    if (!shares || room < 100) return *count = 100, NVML_ERROR_INSUFFICIENT_SIZE;
    *count = find_shares(device, shares, room - 3, since);
    for (unsigned entry = 0; entry < *count && is_blackwell(); entry++) shares[entry].smUtil = 0;

    /* Each of these blames PID 1, which never uses a GPU. */
    if (is_listed("SIMULATED_NVML_QUIRKS", "over-100"))
        shares[(*count)++] = (nvmlProcessUtilizationSample_t){.pid = 1, .timeStamp = since + 1, .smUtil = 4000};
    if (is_listed("SIMULATED_NVML_QUIRKS", "bad-times")) {
        shares[(*count)++] = (nvmlProcessUtilizationSample_t){.pid = 1, .timeStamp = since, .smUtil = 90};
        shares[(*count)++] = (nvmlProcessUtilizationSample_t){.pid = 1, .timeStamp = since * 2, .smUtil = 90};
    }
    return *count ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}
