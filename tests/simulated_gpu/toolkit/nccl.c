/* A stand-in for NCCL. A collective is one kernel, which ends only after every rank has launched its own.
 * Hardly any data passes between ranks: each gets the result that it would if all were like itself. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../timeline.h"
#include "driver.h"

/* ncclResult_t. */
enum { SUCCESS = 0, CUDA_ERROR = 1 };

/* Between cards, in bytes for each nanosecond, and the time that even an empty collective takes. */
enum { LINK_RATE = 40, LATENCY = 10000 };

struct communicator {
    uint64_t id;
    int rank, size, broadcasts;
};

struct unique_id {
    uint64_t words[16];
};

EXPORT int ncclGetVersion(int *version) { return *version = 23203, SUCCESS; }
EXPORT const char *ncclGetErrorString(void) { return "an error in the simulated NCCL"; }
EXPORT const char *ncclGetLastError(void) { return ""; }
EXPORT int ncclGetUniqueId(struct unique_id *id) { return *id = (struct unique_id){{now()}}, SUCCESS; }

static int join(struct communicator **communicator, int size, uint64_t id, int rank) {
    *communicator = malloc(sizeof **communicator);
    **communicator = (struct communicator){id, rank, size, 0};
    return SUCCESS;
}

EXPORT int ncclCommInitRank(struct communicator **communicator, int size, struct unique_id id, int rank) {
    return join(communicator, size, id.words[0], rank);
}

EXPORT int ncclCommInitRankConfig(struct communicator **communicator, int size, struct unique_id id, int rank) {
    return join(communicator, size, id.words[0], rank);
}

EXPORT int ncclCommCount(struct communicator *communicator, int *size) { return *size = communicator->size, SUCCESS; }
EXPORT int ncclCommUserRank(struct communicator *communicator, int *rank) { return *rank = communicator->rank, SUCCESS; }
EXPORT int ncclCommGetAsyncError(void *communicator, int *error) { return *error = SUCCESS; }
EXPORT int ncclCommFinalize(void *communicator) { return SUCCESS; }
EXPORT int ncclCommDestroy(void *communicator) { return free(communicator), SUCCESS; }
EXPORT int ncclCommAbort(void *communicator) { return free(communicator), SUCCESS; }

/* The calls of a group become one kernel, which is launched at its end and named after the last. */
static __thread unsigned group_depth;
static __thread struct {
    const char *kernel;
    size_t bytes;
    int ranks;
    CUstream stream;
} pending;

static int launch_pending(void) {
    if (group_depth || !pending.kernel) return SUCCESS;
    int status = launch_named(pending.kernel, LATENCY + pending.bytes / LINK_RATE, pending.ranks, pending.stream);
    memset(&pending, 0, sizeof pending);
    return status ? CUDA_ERROR : SUCCESS;
}

EXPORT int ncclGroupStart(void) { return group_depth++, SUCCESS; }
EXPORT int ncclGroupEnd(void) { return group_depth--, launch_pending(); }

static int enqueue(const char *kernel, size_t bytes, int ranks, CUstream stream) {
    pending.kernel = kernel;
    pending.bytes += bytes;
    pending.ranks = ranks;
    pending.stream = stream;
    return launch_pending();
}

static size_t bytes_of(size_t count, int type) {
    static const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    return count * sizes[type];
}

/* The simulated card's memory is the host's. */
static void deliver(void *to, const void *from, size_t bytes) {
    if (bytes <= MOST_BYTES_MOVED) memmove(to, from, bytes);
}

#define BUFFERS const char *from, char *to, size_t count, int type
#define PLACE struct communicator *communicator, CUstream stream

EXPORT int ncclAllReduce(BUFFERS, int operation, PLACE) {
    deliver(to, from, bytes_of(count, type));
    return enqueue("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 2 * bytes_of(count, type), communicator->size, stream);
}

EXPORT int ncclReduce(BUFFERS, int operation, int root, PLACE) {
    if (communicator->rank == root) deliver(to, from, bytes_of(count, type));
    return enqueue("ncclDevKernel_Reduce_Sum_f32_RING_LL", bytes_of(count, type), communicator->size, stream);
}

EXPORT int ncclReduceScatter(BUFFERS, int operation, PLACE) {
    size_t bytes = bytes_of(count, type);
    deliver(to, from + communicator->rank * bytes, bytes);
    return enqueue("ncclDevKernel_ReduceScatter_Sum_f32_RING_LL", communicator->size * bytes, communicator->size, stream);
}

EXPORT int ncclAllGather(BUFFERS, PLACE) {
    size_t bytes = bytes_of(count, type);
    for (int rank = 0; rank < communicator->size; rank++) deliver(to + rank * bytes, from, bytes);
    return enqueue("ncclDevKernel_AllGather_RING_LL", communicator->size * bytes, communicator->size, stream);
}

EXPORT int ncclAlltoAll(BUFFERS, PLACE) {
    size_t bytes = bytes_of(count, type);
    for (int rank = 0; rank < communicator->size; rank++)
        deliver(to + rank * bytes, from + communicator->rank * bytes, bytes);
    return enqueue("ncclDevKernel_SendRecv", communicator->size * bytes, communicator->size, stream);
}

/* The first broadcasts really carry their data, through a file, since DDP checks its model with them.
 * Later ones do not: the receiver would wait on the CPU, where a real one waits on the GPU. */
static int broadcast(const void *from, void *to, size_t bytes, int root, PLACE) {
    enum { REAL_BROADCASTS = 2 };
    if (communicator->rank == root) deliver(to, from, bytes);
    if (communicator->broadcasts < REAL_BROADCASTS && bytes <= MOST_BYTES_MOVED) {
        char name[64];
        snprintf(name, sizeof name, "broadcast-%" PRIu64 "-%d", communicator->id, communicator->broadcasts++);
        int file = open_shared(name, 0);
        if (file < 0 || (communicator->rank == root && write(file, from, bytes) < 0)) abort();
        while (pread(file, to, bytes, 0) != (ssize_t)bytes) usleep(1000);
        close(file);
    }
    return enqueue("ncclDevKernel_Broadcast_RING_LL", bytes, communicator->size, stream);
}

EXPORT int ncclBroadcast(BUFFERS, int root, PLACE) {
    return broadcast(from, to, bytes_of(count, type), root, communicator, stream);
}

EXPORT int ncclBcast(void *buffer, size_t count, int type, int root, PLACE) {
    return broadcast(buffer, buffer, bytes_of(count, type), root, communicator, stream);
}

EXPORT int ncclSend(void *buffer, size_t count, int type, int peer, PLACE) {
    return enqueue("ncclDevKernel_SendRecv", bytes_of(count, type), 2, stream);
}

EXPORT int ncclRecv(void *buffer, size_t count, int type, int peer, PLACE) {
    return enqueue("ncclDevKernel_SendRecv", bytes_of(count, type), 2, stream);
}
