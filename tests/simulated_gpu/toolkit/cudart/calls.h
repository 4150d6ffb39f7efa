/* How a call enters the runtime. Each driver error that can arise has the same number as the runtime's. */
#pragma once

#include "../driver.h"

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

/* The value of a runtime function whose work is `expression`. That is skipped if `prepare` fails. */
#define CALL(name, prepare, expression) (begin_call(name), end_call(prepare() ?: (int)(expression)))
#define WITH_DRIVER(expression) CALL(__func__, start_driver, expression)
#define IN_CONTEXT(expression) CALL(__func__, bind_context, expression)

void begin_call(const char *name);
/* Keeps a failure as the thread's last error. */
cudaError_t end_call(int status);

int start_driver(void);
/* Makes the primary context of the thread's device current, unless it already is. */
int bind_context(void);
