/* Futures that are awaited under the symbols that jaxlib 0.12 has on its stack when it does so. */

#include <semaphore.h>

#define NAMED(symbol) __asm__(symbol) __attribute__((noinline))

static sem_t future;

__attribute__((constructor)) static void make_future(void) { sem_init(&future, 0, 0); }

void fulfil(void *unused) { sem_post(&future); }

/* tsl::BlockUntilReady, where compiling waits too. */
void block(void) NAMED("_ZN3tsl15BlockUntilReadyEPNS_10AsyncValueE");
void block(void) { sem_wait(&future); }

/* jax::PyArray::BlockUntilReady */
void block_on_array(void) NAMED("_ZNK3jax7PyArray15BlockUntilReadyEv");
void block_on_array(void) { block(); }

void await_array(void) { block_on_array(); }

void await_compiler(void) { block(); }
