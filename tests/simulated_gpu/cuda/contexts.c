#include "contexts.h"

#include <stdlib.h>

#include "calls.h"
#include "cards.h"
#include "kernel_driver.h"
#include "memory.h"
#include "modules.h"
#include "sharing.h"
#include "truth.h"

#define CONTEXT_BYTES (300ull << 20)
enum { STACK_DEPTH = 64 };

static struct local_context primaries[DEVICES];
__thread struct local_context *current;
static __thread struct local_context *beneath[STACK_DEPTH];
static __thread unsigned beneath_count;

int check_context(void) {
    if (!timeline) return NOT_INITIALIZED;
    return !current ? INVALID_CONTEXT : current->exists ? SUCCESS : CONTEXT_IS_DESTROYED;
}

static int open_context(struct local_context *context, unsigned ordinal) {
    unsigned card = card_of(ordinal);
    int status = admit_context(card, CONTEXT_BYTES);
    if (status == DEVICE_UNAVAILABLE) driver_refuse_context();
    else driver_allocate(CONTEXT_BYTES, status ? RM_NO_MEMORY : RM_OK);
    if (status == SUCCESS) driver_make_context(card);

    log_call("context", 0);
    log_keys("gpu=%u ordinal=%u", card, ordinal);
    if (status) log_keys("status=%d", status);

    context->exists = status == SUCCESS;
    context->ordinal = ordinal;
    context->card = card;
    context->launched = 0;
    return status;
}

static void close_context(struct local_context *context) {
    if (!context->exists) return;
    context->exists = false;
    free_blocks_of(context);
    unload_modules_of(context);
    driver_destroy_context(context->card);
    return_memory(context->card, CONTEXT_BYTES);
}

int simulated_retain_primary(struct local_context **result, unsigned ordinal) {
    TRY(check_ordinal(ordinal));
    struct local_context *context = &primaries[ordinal];
    if (!context->exists) TRY(open_context(context, ordinal));
    context->is_primary = true;
    context->references++;
    *result = context;
    return SUCCESS;
}

int simulated_release_primary(unsigned ordinal) {
    TRY(check_ordinal(ordinal));
    if (primaries[ordinal].references == 0) return INVALID_CONTEXT;
    if (--primaries[ordinal].references == 0) close_context(&primaries[ordinal]);
    return SUCCESS;
}

/* The references stay, and the next retain makes the context again. */
int simulated_reset_primary(unsigned ordinal) {
    TRY(check_ordinal(ordinal));
    close_context(&primaries[ordinal]);
    return SUCCESS;
}

int simulated_set_primary_flags(unsigned ordinal, unsigned flags) {
    TRY(check_ordinal(ordinal));
    primaries[ordinal].flags = flags;
    return SUCCESS;
}

int simulated_primary_state(unsigned ordinal, unsigned *flags, int *is_active) {
    TRY(check_ordinal(ordinal));
    *flags = primaries[ordinal].flags;
    *is_active = primaries[ordinal].exists;
    return SUCCESS;
}

int simulated_push_context(struct local_context *context) {
    if (!context) return INVALID_CONTEXT;
    if (beneath_count == STACK_DEPTH) return OUT_OF_MEMORY;
    if (current) beneath[beneath_count++] = current;
    current = context;
    return SUCCESS;
}

int simulated_pop_context(struct local_context **popped) {
    if (!current) return INVALID_CONTEXT;
    if (popped) *popped = current;
    current = beneath_count ? beneath[--beneath_count] : NULL;
    return SUCCESS;
}

/* Replaces the top of the stack, or pops it if given none. */
int simulated_set_context(struct local_context *context) {
    if (context) current = context;
    else simulated_pop_context(NULL);
    return SUCCESS;
}

int simulated_get_context(struct local_context **context) {
    *context = current;
    return timeline ? SUCCESS : NOT_INITIALIZED;
}

int simulated_context_device(int *ordinal) {
    TRY(check_context());
    *ordinal = current->ordinal;
    return SUCCESS;
}

int simulated_create_context(struct local_context **result, unsigned flags, unsigned ordinal) {
    TRY(check_ordinal(ordinal));
    if (beneath_count == STACK_DEPTH) return OUT_OF_MEMORY;
    struct local_context opened = {.flags = flags};
    TRY(open_context(&opened, ordinal));
    *result = malloc(sizeof opened);
    **result = opened;
    return simulated_push_context(*result);
}

int simulated_create_context_v3(struct local_context **result, void *affinities, int count, unsigned flags,
                                unsigned ordinal) {
    return simulated_create_context(result, flags, ordinal);
}

int simulated_create_context_v4(struct local_context **result, void *parameters, unsigned flags, unsigned ordinal) {
    return simulated_create_context(result, flags, ordinal);
}

int simulated_destroy_context(struct local_context *context) {
    if (!context || !context->exists || context->is_primary) return INVALID_CONTEXT;
    close_context(context);
    return context == current ? simulated_pop_context(NULL) : SUCCESS;
}
