/* Makes records, of the kinds that are enabled, from what the driver tells. */

#include "records.h"

#include <search.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../devices.h"
#include "buffers.h"
#include "external_ids.h"
#include "session.h"

static const size_t record_sizes[] = {
    [COPY_RECORD] = sizeof(struct copy_record),     [MEMSET_RECORD] = sizeof(struct memset_record),
    [DRIVER_RECORD] = sizeof(struct call_record),   [RUNTIME_RECORD] = sizeof(struct call_record),
    [DEVICE_RECORD] = sizeof(struct device_record), [KERNEL_RECORD] = sizeof(struct kernel_record),
    [PEER_COPY_RECORD] = sizeof(struct peer_copy_record), [LINK_RECORD] = sizeof(struct link_record),
};
enum { KINDS = sizeof record_sizes / sizeof *record_sizes };

static _Atomic bool is_enabled[KINDS];

bool is_any_kind_enabled(void) {
    for (unsigned kind = 0; kind < KINDS; kind++)
        if (is_enabled[kind]) return true;
    return false;
}

/* 0 for a kind that is not simulated. */
static size_t record_size(uint32_t kind) { return kind < KINDS ? record_sizes[kind] : 0; }

/* The simulated CUPTI has no overhead to tell of. */
static bool can_be_enabled(uint32_t kind) { return record_size(kind) || kind == OVERHEAD_RECORD; }

static void emit(const void *record, const struct timing *timing) {
    uint32_t kind;
    memcpy(&kind, record, sizeof kind);
    if (is_enabled[kind]) add_record(record, record_size(kind), timing);
}

/* Each call's links come once, before its other records. */
static void record_links(uint32_t correlation) {
    static __thread uint32_t linked;
    if (linked == correlation) return;
    linked = correlation;
    for (uint32_t kind = 0; kind < EXTERNAL_KINDS; kind++) {
        struct link_record record = {LINK_RECORD, kind, .correlation = correlation};
        if (find_external_id(kind, &record.external_id)) emit(&record, NULL);
    }
}

/* Records share a name, which outlives its module. The driver's lock guards the tree. */
static const char *lasting(const char *name) {
    static void *names;
    const char **kept = tsearch(name, &names, (int (*)(const void *, const void *))strcmp);
    return *kept == name ? *kept = strdup(name) : *kept;
}

/* CUpti_ActivityMemcpyKind. */
static uint8_t direction_of(const struct operation *copy) {
    enum { TO_DEVICE = 1, TO_HOST = 2, ON_DEVICE = 8, ON_HOST = 9, TO_PEER = 10 };
    if (copy->what == PEER_COPY) return TO_PEER;
    if (copy->from == DEVICE_MEMORY) return copy->to == DEVICE_MEMORY ? ON_DEVICE : TO_HOST;
    return copy->to == DEVICE_MEMORY ? TO_DEVICE : ON_HOST;
}

static void record_operation(const struct operation *it, const struct submission *where) {
    struct timing timing = {where->entry, where->offset, it->duration};
    record_links(where->correlation);
#define PLACE \
    .device = where->ordinal, .context = where->ordinal + 1, .stream = where->stream, \
    .correlation = where->correlation, .graph = it->graph, .graph_node = (uint64_t)it->graph << 32 | it->node
#define ENDS .direction = direction_of(it), .from = it->from, .to = it->to, .bytes = it->bytes
    switch (it->what) {
    case KERNEL: {
        struct kernel_record record = {KERNEL_RECORD, PLACE, .name = lasting(it->name)};
        memcpy(record.grid, it->grid, sizeof record.grid);
        memcpy(record.block, it->block, sizeof record.block);
        emit(&record, &timing);
        break;
    }
    case PEER_COPY: {
        struct peer_copy_record record = {PEER_COPY_RECORD, PLACE, ENDS};
        record.from_context = (record.from_device = it->from_ordinal) + 1;
        record.to_context = (record.to_device = it->to_ordinal) + 1;
        emit(&record, &timing);
        break;
    }
    case COPY: emit(&(struct copy_record){COPY_RECORD, PLACE, ENDS}, &timing); break;
    case MEMSET: emit(&(struct memset_record){MEMSET_RECORD, PLACE, .bytes = it->bytes}, &timing); break;
    }
}

static void record_call(const struct traced_call *call, int status) {
    enum kind kind = call->domain == DRIVER_CALLS ? DRIVER_RECORD : RUNTIME_RECORD;
    uint64_t end = timestamp();
    record_links(call->correlation);
    struct call_record record = {kind, call->id, call->start, end, getpid(), thread_id(), call->correlation, status};
    emit(&record, NULL);
}

static void record_card(unsigned card, unsigned ordinal, bool is_visible) {
    struct device_record record = {
        DEVICE_RECORD, .bytes = card_bytes(card), .id = ordinal, .name = card_name(card), .is_visible = is_visible,
    };
    card_uuid(card, record.uuid);
    emit(&record, NULL);
}

EXPORT cuptiActivityEnable(uint32_t kind) {
    static const struct tracer tracer = {timestamp, record_call, record_operation, record_card};
    FAIL_IF_ASKED();
    if (is_taken()) return MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    if (kind == SERIAL_KERNEL_RECORD) {
        fputs("simulated CUPTI: activity kind 3 would run the job's kernels one at a time\n", stderr);
        abort();
    }
    if (!can_be_enabled(kind)) return INVALID_KIND;
    if (!driver()) return NOT_INITIALIZED;
    is_enabled[kind] = true;
    driver()->set_tracer(&tracer);
    if (kind == DEVICE_RECORD) driver()->report_cards();
    return SUCCESS;
}

EXPORT cuptiActivityDisable(uint32_t kind) {
    FAIL_IF_ASKED();
    if (!can_be_enabled(kind)) return INVALID_KIND;
    if (kind == KERNEL_RECORD && api_version() == VERSION_13_0_48) deadlock();
    is_enabled[kind] = false;
    return SUCCESS;
}

EXPORT cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid_bytes, uint32_t **record) {
    FAIL_IF_ASKED();
    if (!buffer || !record) return INVALID_PARAMETER;
    uint8_t *next = *record ? (uint8_t *)*record + record_size(**record) : buffer;
    if (next >= buffer + valid_bytes) return MAX_LIMIT_REACHED;
    *record = (uint32_t *)next;
    return record_size(**record) ? SUCCESS : INVALID_KIND;
}
