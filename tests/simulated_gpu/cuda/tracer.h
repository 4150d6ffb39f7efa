/* What the driver tells libcupti, if that is listening. */
#pragma once

#include "../tracing.h"

/* Loads the library that CUDA_INJECTION64_PATH names, once. Lets go of the driver's lock meanwhile. */
void inject(void);

/* Only a thread's outermost call is traced, so a driver call inside a runtime call has no record. */
void begin_traced_call(enum domain domain, uint32_t id);
void begin_runtime_call(const char *name);
void end_traced_call(int status);

/* Gives the operation the correlation id of the call that this thread is in. */
void trace_operation(const struct operation *operation, struct submission submission);
void trace_cards(void);
