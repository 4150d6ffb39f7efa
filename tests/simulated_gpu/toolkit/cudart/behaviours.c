#include "behaviours.h"

#include <fnmatch.h>
#include <string.h>

struct behaviour {
    /* An fnmatch pattern for the mangled name. */
    const char *pattern;
    /* How much memory each thread reads and writes, or the equal of its arithmetic. */
    unsigned thread_bytes;
    /* The size of an element, if it fills a tensor. */
    unsigned filled_bytes;
    /* Whether it fills the tensor with false, and not with its argument. */
    bool is_false;
    /* Whether it is that of torch.cuda._sleep. */
    bool sleeps;
};

#define FILL(type) "*vectorized_elementwise_kernel*11FillFunctorI" type "E*"

/* The first that matches counts. */
static const struct behaviour behaviours[] = {
    {FILL("[bah]"), 16, .filled_bytes = 1},
    {FILL("N3c10[48][HB]*"), 16, .filled_bytes = 2},
    {FILL("[fi]"), 32, .filled_bytes = 4},
    {FILL("[dl]"), 32, .filled_bytes = 8},
    {"*vectorized_elementwise_kernel*CompareEqFunctor*", 48, .filled_bytes = 1, .is_false = true},
    {"*spin_kernel*", .sleeps = true},
    {"*flash_[fb]wd_kernel*", .thread_bytes = 2048},
    {"*flash_bwd_dq_dk_dv*", .thread_bytes = 4096},
    {"*fmha_cutlass*", .thread_bytes = 2048},
    {"*multi_tensor_apply_kernel*", .thread_bytes = 1024},
    {"*reduce_kernel*", .thread_bytes = 256},
    {"*", .thread_bytes = 48},
};

const struct behaviour *behaviour_of(const char *mangled_name) {
    const struct behaviour *behaviour = behaviours;
    while (fnmatch(behaviour->pattern, mangled_name, 0)) behaviour++;
    return behaviour;
}

/* A cycle is a nanosecond. */
uint64_t duration_of(const struct behaviour *behaviour, double threads, void **arguments) {
    if (behaviour->sleeps) return *(int64_t *)arguments[0];
    return SHORTEST_KERNEL + threads * behaviour->thread_bytes / MEMORY_RATE;
}

/* Small tensors are really filled, and never equal, since jobs branch on them. GradScaler's flag for an
 * overflow, or generate's for its end, would otherwise hold whatever was last in that memory. */
void compute(const struct behaviour *behaviour, void **arguments) {
    size_t size = behaviour->filled_bytes;
    if (!size) return;
    size_t bytes = *(int *)arguments[0] * size;
    char *tensor = *(char **)arguments[2];
    if (bytes > MOST_BYTES_MOVED) return;
    const void *element = behaviour->is_false ? &(bool){false} : arguments[1];
    for (size_t offset = 0; offset < bytes; offset += size) memcpy(tensor + offset, element, size);
}
