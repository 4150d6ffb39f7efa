#include "session.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PTHREAD_IDS, SYSTEM_IDS };

static _Atomic int thread_id_type;
static _Atomic bool has_subscriber;

int fault_of(const char *function) {
    bool fails = strcmp(getenv("SIMULATED_CUPTI_FAILING") ?: "", function) == 0;
    return fails ? atoi(getenv("SIMULATED_CUPTI_ERROR") ?: "999") : SUCCESS;
}

bool is_taken(void) { return getenv("SIMULATED_CUPTI_TAKEN"); }

const struct tracing *driver(void) {
    static const struct tracing *_Atomic found;
    if (found) return found;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    return found = library ? dlsym(library, "simulatedTracing") : NULL;
}

uint32_t thread_id(void) {
    return thread_id_type == SYSTEM_IDS ? (uint32_t)syscall(SYS_gettid) : (uint32_t)pthread_self();
}

uint32_t api_version(void) { return atoi(getenv("SIMULATED_CUPTI_VERSION") ?: "28"); }

EXPORT cuptiGetVersion(uint32_t *version) {
    FAIL_IF_ASKED();
    if (!version) return INVALID_PARAMETER;
    *version = api_version();
    return SUCCESS;
}

EXPORT cuptiGetResultString(int result, const char **text) {
    FAIL_IF_ASKED();
    if (!text) return INVALID_PARAMETER;
#define NAME_IT(name, number) result == number ? "CUPTI_ERROR_" #name:
    *text = RESULTS(NAME_IT) result == SUCCESS ? "CUPTI_SUCCESS" : NULL;
    return *text ? SUCCESS : INVALID_PARAMETER;
}

/* No callback is ever made, so a subscriber only keeps others out. */
EXPORT cuptiSubscribe(void **subscriber, void *callback, void *data) {
    FAIL_IF_ASKED();
    if (!subscriber) return INVALID_PARAMETER;
    if (is_taken() || atomic_exchange(&has_subscriber, true))
        return MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    *subscriber = (void *)&has_subscriber;
    return SUCCESS;
}

EXPORT cuptiUnsubscribe(void *subscriber) {
    FAIL_IF_ASKED();
    if (subscriber != (void *)&has_subscriber || !has_subscriber) return INVALID_PARAMETER;
    has_subscriber = false;
    return SUCCESS;
}

EXPORT cuptiGetCallbackName(enum domain domain, uint32_t id, const char **name) {
    FAIL_IF_ASKED();
    if (!driver()) return NOT_INITIALIZED;
    return name && (*name = driver()->call_name(domain, id)) ? SUCCESS : INVALID_PARAMETER;
}

EXPORT cuptiSetThreadIdType(int type) {
    FAIL_IF_ASKED();
    bool has_system_ids = !getenv("SIMULATED_CUPTI_NO_SYSTEM_IDS");
    if (type != PTHREAD_IDS && !(type == SYSTEM_IDS && has_system_ids)) return NOT_SUPPORTED;
    thread_id_type = type;
    return SUCCESS;
}

/* torch.profiler makes these settings, and does as well without them. */
#define IGNORED(name) \
    EXPORT name(void) { return fault_of(#name); }

IGNORED(cuptiEnableCallback)
IGNORED(cuptiEnableDomain)
IGNORED(cuptiActivitySetAttribute)
IGNORED(cuptiActivityEnableDriverApi)
IGNORED(cuptiActivityEnableRuntimeApi)
