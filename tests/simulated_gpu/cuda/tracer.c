#include "tracer.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "calls.h"
#include "cards.h"
#include "cudart.h"

static const struct tracer *_Atomic tracer;
static __thread struct traced_call traced_call;
static __thread unsigned call_depth;

static void load_injection(void) {
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *library = path && *path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialize)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
    if (initialize) initialize();
}

void inject(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    unlock_driver();
    pthread_once(&once, load_injection);
    lock_driver();
}

void begin_traced_call(enum domain domain, uint32_t id) {
    static _Atomic uint32_t correlations_given;
    if (call_depth++) return;
    traced_call = (struct traced_call){0};
    if (tracer && id) traced_call = (struct traced_call){domain, id, ++correlations_given, tracer->timestamp()};
}

void begin_runtime_call(const char *name) { begin_traced_call(RUNTIME_CALLS, tracer ? runtime_call_id(name) : 0); }

void end_traced_call(int status) {
    if (--call_depth == 0 && traced_call.domain) tracer->call_ended(&traced_call, status);
}

void trace_operation(const struct operation *operation, struct submission submission) {
    submission.correlation = traced_call.correlation;
    if (traced_call.domain) tracer->operation(operation, &submission);
}

void trace_cards(void) {
    if (!tracer || !timeline) return;
    for (unsigned card = 0; card < DEVICES; card++)
        tracer->card(card, ordinal_of(card), check_ordinal(ordinal_of(card)) == SUCCESS);
}

static void set_tracer(const struct tracer *listener) { tracer = listener; }

static const char *traced_call_name(enum domain domain, uint32_t id) {
    return domain == DRIVER_CALLS ? driver_call_name(id) : domain == RUNTIME_CALLS ? runtime_call_name(id) : NULL;
}

EXPORTED const struct tracing simulatedTracing = {set_tracer, trace_cards, traced_call_name};
