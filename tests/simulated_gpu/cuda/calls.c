#include "calls.h"

#include <pthread.h>
#include <string.h>

#include "tracer.h"
#include "truth.h"

/* Laid out by prologues.inc. The table ends at a null symbol. */
extern const struct export {
    const char *symbol;
    void *address;
    int (*body)(WORDS);
    int64_t since;
} exports[];

static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread const struct export *outermost;

void lock_driver(void) { pthread_mutex_lock(&driver_lock); }

void unlock_driver(void) { pthread_mutex_unlock(&driver_lock); }

__attribute__((constructor)) static void guard_forks(void) {
    pthread_atfork(lock_driver, unlock_driver, unlock_driver);
}

/* torch.profiler knows two calls by NVIDIA's ids. The others follow, in the order of the table. */
static uint32_t call_id(const struct export *export) {
    if (strcmp(export->symbol, "cuLaunchKernel") == 0) return 307;
    if (strcmp(export->symbol, "cuLaunchKernelEx") == 0) return 652;
    return 653 + (export - exports);
}

int dispatch(WORDS, const struct export *export) {
    if (outermost) return export->body(a, b, c, d, e, f, g, h, i, j, k);
    outermost = export;
    begin_traced_call(DRIVER_CALLS, call_id(export));
    lock_driver();
    int status = export->body(a, b, c, d, e, f, g, h, i, j, k);
    unlock_driver();
    end_traced_call(status);
    outermost = NULL;
    flush_truth();
    return status;
}

/* Does what the exported function `symbol` does without passing through it, as NVIDIA's libraries can
 * by their private tables. CUPTI sees the call, and a probe does not. */
EXPORTED int simulatedPrivateCall(const char *symbol, WORDS) {
    for (const struct export *export = exports; export->symbol; export++)
        if (strcmp(export->symbol, symbol) == 0) return dispatch(a, b, c, d, e, f, g, h, i, j, k, export);
    return NOT_FOUND;
}

const char *driver_call_name(uint32_t id) {
    for (const struct export *export = exports; export->symbol; export++)
        if (call_id(export) == id) return export->symbol;
    return NULL;
}

static bool is_per_thread(const struct export *export) { return strstr(export->symbol, "_pt"); }

const char *call_symbol(void) { return outermost->symbol; }

bool call_is_async(void) { return strstr(outermost->symbol, "Async"); }

bool call_is_per_thread(void) { return is_per_thread(outermost); }

/* The newest form that `version` knows. A twin follows its plain form in the table, so it wins a tie. */
int simulated_find_export(const char *name, void **address, int version, uint64_t flags) {
    enum { PER_THREAD_STREAM = 2 };
    const struct export *best = NULL;
    size_t length = strlen(name);
    for (const struct export *export = exports; export->symbol; export++) {
        if (strcspn(export->symbol, "_") != length || strncmp(export->symbol, name, length)) continue;
        if (export->since > version || (is_per_thread(export) && !(flags & PER_THREAD_STREAM))) continue;
        if (!best || export->since >= best->since) best = export;
    }
    *address = best ? best->address : NULL;
    return best ? SUCCESS : NOT_FOUND;
}

int simulated_find_export_v2(const char *name, void **address, int version, uint64_t flags, int *is_missing) {
    int status = simulated_find_export(name, address, version, flags);
    if (is_missing) *is_missing = status != SUCCESS;
    return SUCCESS;
}

int simulated_error_name(int status, const char **text) {
#define NAME_IT(name, number) status == number ? "CUDA_ERROR_" #name:
    *text = ERRORS(NAME_IT) status == SUCCESS ? "CUDA_SUCCESS" : NULL;
    return *text ? SUCCESS : INVALID_VALUE;
}

int simulated_ignore(void) { return SUCCESS; }

int simulated_refuse(void) { return NOT_SUPPORTED; }
