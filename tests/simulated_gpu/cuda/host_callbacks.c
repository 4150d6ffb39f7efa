/* Functions that a thread of the driver calls, in order, once a stream has got that far.
 * Unlike the real ones, they do not hold up the work that follows them. */

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "../timeline.h"
#include "calls.h"
#include "contexts.h"
#include "queue.h"
#include "streams.h"

struct host_callback {
    uint64_t after;
    /* One of these two is set. */
    void (*function)(void *data);
    void (*with_stream)(void *stream, int status, void *data);
    void *stream, *data;
};

static int callback_pipe[2];

static void *run_callbacks(void *unused) {
    for (struct host_callback callback; read(callback_pipe[0], &callback, sizeof callback) == sizeof callback;) {
        while (!has_ended(callback.after)) usleep(200);
        if (callback.function) callback.function(callback.data);
        else callback.with_stream(callback.stream, SUCCESS, callback.data);
    }
    return NULL;
}

static int queue_callback(struct host_callback callback) {
    static pid_t served;
    TRY(check_context());
    if (capture_on(callback.stream)) return STREAM_CAPTURE_UNSUPPORTED;
    if (served != getpid()) {
        pthread_t thread;
        if (pipe(callback_pipe) || pthread_create(&thread, NULL, run_callbacks, NULL)) abort();
        served = getpid();
    }
    callback.after = last_kernel(lane_of(callback.stream));
    if (write(callback_pipe[1], &callback, sizeof callback) != sizeof callback) abort();
    return SUCCESS;
}

int simulated_launch_host_function(void *stream, void (*function)(void *), void *data) {
    return queue_callback((struct host_callback){.function = function, .stream = stream, .data = data});
}

int simulated_add_callback(void *stream, void (*function)(void *, int, void *), void *data, unsigned flags) {
    return queue_callback((struct host_callback){.with_stream = function, .stream = stream, .data = data});
}
