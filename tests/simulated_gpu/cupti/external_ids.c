#include "external_ids.h"

#include "session.h"

enum { MOST_EXTERNAL_IDS = 128 };

static __thread struct {
    uint64_t ids[MOST_EXTERNAL_IDS];
    unsigned count;
} external[EXTERNAL_KINDS];

bool find_external_id(uint32_t kind, uint64_t *id) {
    if (external[kind].count) *id = external[kind].ids[external[kind].count - 1];
    return external[kind].count;
}

EXPORT cuptiActivityPushExternalCorrelationId(uint32_t kind, uint64_t id) {
    FAIL_IF_ASKED();
    if (kind >= EXTERNAL_KINDS) return INVALID_PARAMETER;
    if (external[kind].count == MOST_EXTERNAL_IDS) return MAX_LIMIT_REACHED;
    external[kind].ids[external[kind].count++] = id;
    return SUCCESS;
}

EXPORT cuptiActivityPopExternalCorrelationId(uint32_t kind, uint64_t *id) {
    FAIL_IF_ASKED();
    if (kind >= EXTERNAL_KINDS) return INVALID_PARAMETER;
    if (!find_external_id(kind, id ?: &(uint64_t){0})) return QUEUE_EMPTY;
    external[kind].count--;
    return SUCCESS;
}
