/* What the stand-in for NVML reads from a whole GPU. Like the real one it lags, and is coarse. */

#include <unistd.h>

#include "nvml_parts.h"

enum { TOP_MEGAHERTZ = 1980, THROTTLED_MEGAHERTZ = 1410, IDLE_MEGAHERTZ = 210 };
enum { LIMIT_WATTS = 300, USUAL_LIMIT_WATTS = 400 };

struct nvmlGpmSample_st {
    struct nvmlDevice_st device;
    uint64_t time;
};

/* A real card whose collective waits reads nearly busy, at idle power. */
static bool only_spins(void) { return is_listed("SIMULATED_NVML_QUIRKS", "spinning"); }

static unsigned percent(nvmlDevice_t device) {
    uint64_t end = last_period_end();
    unsigned load = load_between(device, end - PERIOD, end).percent;
    return only_spins() && load > 96 ? 96 : load;
}

EXPORT nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    ENTER(device);
    if (is_partitioned(device)) return NVML_ERROR_NOT_SUPPORTED;
    static unsigned calls[DEVICES];
    bool is_junk = is_listed("SIMULATED_NVML_QUIRKS", "over-100") && ++calls[device->card] % 4 == 0;
    rates->gpu = is_junk ? 40000 : percent(device);
    rates->memory = rates->gpu / 2;
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    ENTER(device);
    *milliwatts = 60000 + (only_spins() ? 0 : 2400 * percent(device));
    return NVML_SUCCESS;
}

/* The cards draw LIMIT_WATTS at full load, so that is the limit of one that is at its cap. */
static unsigned default_watts(void) { return number_in("SIMULATED_NVML_DEFAULT_WATTS", USUAL_LIMIT_WATTS); }

EXPORT nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t device, unsigned *milliwatts) {
    ENTER(device);
    *milliwatts = 1000 * default_watts();
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts) {
    ENTER(device);
    bool is_capped = number_in("SIMULATED_NVML_THROTTLE", 0) & nvmlClocksEventReasonSwPowerCap;
    *milliwatts = 1000 * (is_capped && default_watts() > LIMIT_WATTS ? LIMIT_WATTS : default_watts());
    return NVML_SUCCESS;
}

static nvmlMemory_t memory_of(nvmlDevice_t device) {
    uint64_t total = card_bytes(device->card) / (device->slot == WHOLE_CARD ? 1 : 2), used = 0;
    for (const struct context *context = timeline->contexts; context < timeline->contexts + CONTEXTS; context++)
        if (is_live_on(context, device)) used += context->bytes;
    return (nvmlMemory_t){.total = total, .free = total - used, .used = used};
}

EXPORT nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ENTER(device);
    *memory = memory_of(device);
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    ENTER(device);
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    nvmlMemory_t now = memory_of(device);
    *memory = (nvmlMemory_v2_t){.version = nvmlMemory_v2, .total = now.total, .free = now.free, .used = now.used};
    return NVML_SUCCESS;
}

static unsigned long long throttle_reasons(nvmlDevice_t device) {
    return percent(device) ? number_in("SIMULATED_NVML_THROTTLE", 0) : nvmlClocksEventReasonGpuIdle;
}

EXPORT nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *reasons) {
    ENTER(device);
    *reasons = throttle_reasons(device);
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
    ENTER(device);
    *reasons = throttle_reasons(device);
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned *megahertz) {
    ENTER(device);
    unsigned long long reasons = throttle_reasons(device);
    unsigned throttled = number_in("SIMULATED_NVML_MEGAHERTZ", THROTTLED_MEGAHERTZ);
    *megahertz = reasons == nvmlClocksEventReasonGpuIdle ? IDLE_MEGAHERTZ : reasons ? throttled : TOP_MEGAHERTZ;
    return clock == NVML_CLOCK_SM ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

EXPORT nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned *megahertz) {
    ENTER(device);
    *megahertz = TOP_MEGAHERTZ;
    return clock == NVML_CLOCK_SM ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

/* At full load, 200 MiB a second go in and 50 come out, whatever is copied. */
EXPORT nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t direction, unsigned *kilobytes) {
    ENTER(device);
    usleep(20000);
    *kilobytes = percent(device) * (direction == NVML_PCIE_UTIL_RX_BYTES ? 2048 : 512);
    return NVML_SUCCESS;
}

EXPORT nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
    ENTER(device);
    if (support->version != NVML_GPM_SUPPORT_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    support->isSupportedDevice = !is_for_display(device->card);
    return NVML_SUCCESS;
}

EXPORT nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) {
    ENTER(NULL);
    *sample = calloc(1, sizeof **sample);
    return NVML_SUCCESS;
}

EXPORT nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
    ENTER(device);
    *sample = (struct nvmlGpmSample_st){*device, now()};
    return is_for_display(device->card) ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
}

EXPORT nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned id, nvmlGpmSample_t sample) {
    ENTER(device);
    *sample = (struct nvmlGpmSample_st){{device->card, id - 1}, now()};
    return is_partitioned(device) && device->slot == WHOLE_CARD ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

/* A kernel keeps 60% of the SMs active, and 25% of the tensor cores. */
EXPORT nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
    ENTER(&request->sample2->device);
    if (request->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    uint64_t start = request->sample1->time, end = request->sample2->time;
    if (start == 0 || end <= start + 100 * MILLISECOND) return NVML_ERROR_INVALID_ARGUMENT;
    unsigned load = load_between(&request->sample2->device, start, end).percent;
    bool has_tensor = !is_listed("SIMULATED_NVML_QUIRKS", "no-tensor-cores");
    for (nvmlGpmMetric_t *metric = request->metrics; metric < request->metrics + request->numMetrics; metric++) {
        metric->nvmlReturn = NVML_SUCCESS;
        if (metric->metricId == NVML_GPM_METRIC_GRAPHICS_UTIL) metric->value = load;
        else if (metric->metricId == NVML_GPM_METRIC_SM_UTIL) metric->value = load * 0.6;
        else if (metric->metricId == NVML_GPM_METRIC_ANY_TENSOR_UTIL && has_tensor) metric->value = load * 0.25;
        else metric->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
    }
    return NVML_SUCCESS;
}
