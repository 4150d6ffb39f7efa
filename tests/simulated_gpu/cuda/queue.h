/* A context's queue of kernels, and waiting for it. Waits let go of the driver's lock. */
#pragma once

#include "contexts.h"

/* Queues a kernel in the current context, once there is room, as the lane's last. Returns a CUresult. */
int enqueue(struct lane *lane, uint64_t duration, uint32_t ranks);

/* Holds the lane's later work back until `kernel` has ended. */
void follow(struct lane *lane, uint64_t kernel);

/* What a wait for the lane waits for. Unless streams overlap, that is all of the context's work. */
uint64_t last_kernel(const struct lane *lane);
bool has_ended(uint64_t kernel);
void wait_for(const struct local_context *context, uint64_t kernel);
void drain(const struct local_context *context);
