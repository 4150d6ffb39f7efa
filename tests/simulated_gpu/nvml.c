/* A stand-in for NVML: its cards, and their MIG instances. */

#include <errno.h>
#include <signal.h>
#include <stdio.h>

#include "nvml_parts.h"

_Static_assert((int)DEFAULT_MODE == NVML_COMPUTEMODE_DEFAULT && (int)PROHIBITED == NVML_COMPUTEMODE_PROHIBITED &&
                   (int)EXCLUSIVE_PROCESS == NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
               "compute modes");

enum { SLOTS = 7 };

struct timeline *timeline;
static struct nvmlDevice_st cards[DEVICES] = {{0, WHOLE_CARD}, {1, WHOLE_CARD}};
/* With SIMULATED_NVML_MIG=PID, card 0 has these. That process is in the second, and all others in the first. */
static struct nvmlDevice_st instances[] = {{0, 0}, {0, 2}};

bool is_partitioned(nvmlDevice_t device) { return device->card == 0 && getenv("SIMULATED_NVML_MIG"); }

static bool is_on(const struct context *context, nvmlDevice_t device) {
    if (context->device != device->card) return false;
    return device->slot == WHOLE_CARD || device->slot == instances[context->pid == number_in("SIMULATED_NVML_MIG", 0)].slot;
}

bool is_live_on(const struct context *context, nvmlDevice_t device) {
    return context->pid && is_on(context, device) && (kill(context->pid, 0) == 0 || errno == EPERM);
}

struct span {
    uint64_t from, until;
};

static int by_start(const void *a, const void *b) {
    uint64_t first = ((const struct span *)a)->from, second = ((const struct span *)b)->from;
    return (first > second) - (first < second);
}

static uint64_t length_of_union(struct span *spans, size_t count) {
    uint64_t length = 0, reached = 0;
    for (size_t index = 1; index < count; index++)
        if (spans[index].from < spans[index - 1].from) qsort(spans, count, sizeof *spans, by_start);
    for (const struct span *span = spans; span < spans + count; span++) {
        if (span->until <= reached) continue;
        length += span->until - (span->from > reached ? span->from : reached);
        reached = span->until;
    }
    return length;
}

/* Whether all of a full chunk of the ring had ended by `time`. Launches wait while we look through it,
 * as they do not for the real NVML, so the answer is kept. */
enum { CHUNK = 1024 };
static bool is_over(uint64_t chunk, uint64_t time) {
    static struct { uint64_t number, end; } known[KERNELS / CHUNK];
    if ((chunk + 1) * CHUNK > timeline->kernels_submitted) return false;
    if (known[chunk % (KERNELS / CHUNK)].number != chunk + 1) {
        const struct kernel *first = &timeline->kernels[chunk * CHUNK % KERNELS];
        uint64_t end = 0;
        for (const struct kernel *kernel = first; kernel < first + CHUNK; kernel++)
            if (kernel->end > end) end = kernel->end;
        if (end > now()) return false;
        known[chunk % (KERNELS / CHUNK)].number = chunk + 1;
        known[chunk % (KERNELS / CHUNK)].end = end;
    }
    return known[chunk % (KERNELS / CHUNK)].end <= time;
}

struct load load_between(nvmlDevice_t device, uint64_t start, uint64_t end) {
    struct load load = {0};
    uint64_t length = end - start, latest = 0;
    uint64_t count = timeline->kernels_submitted < KERNELS ? timeline->kernels_submitted : KERNELS;
    struct span *spans = malloc((count + 1) * sizeof *spans);
    size_t span_count = 0;
    for (uint64_t index = timeline->kernels_submitted - count; index < timeline->kernels_submitted; index++) {
        if (index % CHUNK == 0 && is_over(index / CHUNK, start)) {
            index += CHUNK - 1;
            continue;
        }
        const struct kernel *kernel = &timeline->kernels[index % KERNELS];
        const struct context *context = &timeline->contexts[kernel->context];
        if (kernel->start >= end || kernel->end <= start || !is_on(context, device)) continue;
        uint64_t until = kernel->end < end ? kernel->end : end;
        spans[span_count++] = (struct span){kernel->start > start ? kernel->start : start, until};
        if (until > latest) latest = until, load.pid = context->pid;
    }
    load.percent = (length_of_union(spans, span_count) * 100 + length / 2) / length;
    free(spans);
    return load;
}

uint64_t last_period_end(void) { return now() / PERIOD * PERIOD; }

EXPORT nvmlInit_v2(void) {
    ENTER(NULL);
    return (timeline = timeline ?: timeline_open()) ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

EXPORT nvmlShutdown(void) { return NVML_SUCCESS; }

EXPORT nvmlSystemGetDriverVersion(char *version, unsigned length) {
    ENTER(NULL);
    snprintf(version, length, "%s", driver_version());
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(NULL);
    *count = DEVICES;
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    if (index >= DEVICES) return NVML_ERROR_INVALID_ARGUMENT;
    ENTER(&cards[index]);
    *device = &cards[index];
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    ENTER(device);
    snprintf(name, length, "%s%s", card_name(device->card), device->slot == WHOLE_CARD ? "" : " MIG 3g.8gb");
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetUUID(nvmlDevice_t device, char *text, unsigned length) {
    ENTER(device);
    uint8_t uuid[16];
    card_uuid(device->card, uuid);
    if (device->slot != WHOLE_CARD) uuid[0] = device->slot;
    char digits[40], *end = digits;
    for (int byte = 0; byte < 16; byte++)
        end += sprintf(end, byte >= 4 && byte <= 10 && byte % 2 == 0 ? "-%02x" : "%02x", uuid[byte]);
    snprintf(text, length, "%s-%s", device->slot == WHOLE_CARD ? "GPU" : "MIG", digits);
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    ENTER(device);
    *pci = (nvmlPciInfo_t){.bus = card_bus(device->card)};
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", pci->bus);
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    ENTER(device);
    *minor = device->card;
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode) {
    ENTER(device);
    *mode = compute_mode();
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    ENTER(device);
    if (is_for_display(device->card)) return NVML_ERROR_NOT_SUPPORTED;
    *current = *pending = is_partitioned(device) ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    ENTER(device);
    *count = SLOTS;
    return NVML_SUCCESS;
}

EXPORT nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot, nvmlDevice_t *instance) {
    ENTER(device);
    for (int each = 0; each < 2 && is_partitioned(device); each++)
        if (instances[each].slot == (int)slot) return *instance = &instances[each], NVML_SUCCESS;
    return NVML_ERROR_NOT_FOUND;
}

/* An instance's id is not its slot. */
EXPORT nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) {
    ENTER(device);
    *id = device->slot + 1;
    return device->slot == WHOLE_CARD ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}
