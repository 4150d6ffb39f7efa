#include "buffers.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../timeline.h"
#include "records.h"
#include "session.h"

typedef void request_callback(uint8_t **start, size_t *size, size_t *most_records);
typedef void completion_callback(void *context, uint32_t stream, uint8_t *start, size_t size, size_t valid_bytes);

/* Times are copied from the timeline as soon as they are known, since that is a ring. */
struct timed_record {
    uint8_t *record;
    struct timing timing;
    uint64_t start, end;
};

struct buffer {
    uint8_t *start;
    size_t size, used, records, most_records, timed_count;
    struct timed_record *timed;
    struct buffer *next;
};

enum delivery { FULL_AND_COMPLETE, COMPLETE, EVERYTHING };

/* A slow completion callback holds only the second, so it delays no launch. */
static pthread_mutex_t buffers_lock = PTHREAD_MUTEX_INITIALIZER, delivery_lock = PTHREAD_MUTEX_INITIALIZER;
/* All that the client has given, oldest first, and the one among them that is not full. */
static struct buffer *buffers, *filling;
static request_callback *_Atomic request;
static completion_callback *_Atomic complete;
static _Atomic size_t dropped;
static bool is_forked;
static __thread bool is_in_callback;

static void crash(const char *why) {
    fprintf(stderr, "simulated CUPTI: crashing, as %s\n", why);
    *(volatile char *volatile){NULL} = 0;
}

void deadlock(void) {
    fputs("simulated CUPTI: deadlocked\n", stderr);
    pthread_mutex_lock(&buffers_lock);
    for (;;) pause();
}

static void find_times(struct timed_record *timed) {
    static struct timeline *timeline;
    timeline = timeline ?: timeline_open();
    const struct timing *timing = &timed->timing;
    uint64_t end = timeline_end_of(timeline, timing->entry);
    if (end == NOT_YET) return;
    bool is_collective = timeline->kernels[timing->entry % KERNELS].ranks;
    timed->start = timeline_start_of(timeline, timing->entry) + timing->offset;
    timed->end = is_collective ? end : timed->start + timing->duration;
}

/* Writes the times of the operations that have ended. Returns whether all have. */
static bool complete_records(struct buffer *buffer) {
    size_t left = 0;
    uint64_t time = now();
    measure_clock_rate();
    for (struct timed_record *timed = buffer->timed; timed < buffer->timed + buffer->timed_count; timed++) {
        if (timed->end == NOT_YET) find_times(timed);
        uint64_t times[] = {timestamp_at(timed->start), timestamp_at(timed->end)};
        if (timed->end <= time) memcpy(timed->record + TIMES_OFFSET, times, sizeof times);
        else buffer->timed[left++] = *timed;
    }
    return (buffer->timed_count = left) == 0;
}

static bool has_room(const struct buffer *buffer, size_t size) {
    if (!buffer || buffer->used + size > buffer->size) return false;
    return !buffer->most_records || buffer->records < buffer->most_records;
}

static struct buffer *request_buffer(void) {
    struct buffer given = {0}, **last = &buffers;
    is_in_callback = true;
    request(&given.start, &given.size, &given.most_records);
    is_in_callback = false;
    if (!given.start && api_version() < FIRST_THAT_TAKES_NO_BUFFER) crash("it was given no buffer");
    if (!given.start) return NULL;
    given.most_records = atoi(getenv("SIMULATED_CUPTI_BUFFER_RECORDS") ?: "0") ?: (int)given.most_records;
    if ((uintptr_t)given.start % 8) {
        fputs("simulated CUPTI: a buffer must be aligned to 8 bytes\n", stderr);
        abort();
    }
    given.timed = malloc((given.size / sizeof(struct memset_record) + 1) * sizeof *given.timed);
    while (*last) last = &(*last)->next;
    *last = malloc(sizeof given);
    **last = given;
    return *last;
}

void add_record(const void *record, size_t size, const struct timing *timing) {
    if (!request) return;
    pthread_mutex_lock(&buffers_lock);
    if (!has_room(filling, size)) filling = request_buffer();
    if (has_room(filling, size)) {
        uint8_t *place = memcpy(filling->start + filling->used, record, size);
        filling->used += size;
        filling->records++;
        if (timing) {
            filling->timed[filling->timed_count] = (struct timed_record){place, *timing, NOT_YET, NOT_YET};
            find_times(&filling->timed[filling->timed_count++]);
        }
    } else {
        dropped++;
    }
    pthread_mutex_unlock(&buffers_lock);
}

/* Takes the buffers that are due out of the list, and returns them as another. */
static struct buffer *take_buffers(enum delivery which) {
    struct buffer *taken = NULL, **last = &taken;
    pthread_mutex_lock(&buffers_lock);
    for (struct buffer **link = &buffers, *buffer; (buffer = *link);) {
        bool is_wanted = which != FULL_AND_COMPLETE || buffer != filling;
        if (is_wanted && (complete_records(buffer) || which == EVERYTHING)) {
            if (buffer == filling) filling = NULL;
            *link = buffer->next;
            *last = buffer;
            *(last = &buffer->next) = NULL;
        } else {
            link = &buffer->next;
        }
    }
    pthread_mutex_unlock(&buffers_lock);
    return taken;
}

static void deliver(enum delivery which) {
    pthread_mutex_lock(&delivery_lock);
    for (struct buffer *buffer = take_buffers(which), *next; buffer; buffer = next) {
        is_in_callback = true;
        complete(NULL, 0, buffer->start, buffer->size, buffer->used);
        is_in_callback = false;
        next = buffer->next;
        free(buffer->timed);
        free(buffer);
    }
    pthread_mutex_unlock(&delivery_lock);
}

static void *deliver_full_buffers(void *unused) {
    for (;; usleep(20000)) deliver(FULL_AND_COMPLETE);
    return NULL;
}

/* A child has no worker, but still asks for buffers for the records of its calls. */
static void note_fork(void) {
    is_forked = true;
    buffers_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    buffers = filling = NULL;
}

static void start_worker(void) {
    pthread_t worker;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&worker, NULL, deliver_full_buffers, NULL)) abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_atfork(NULL, NULL, note_fork);
}

EXPORT cuptiActivityRegisterCallbacks(request_callback *on_request, completion_callback *on_completion) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    FAIL_IF_ASKED();
    if (!on_request || !on_completion) return INVALID_PARAMETER;
    complete = on_completion;
    request = on_request;
    pthread_once(&once, start_worker);
    return SUCCESS;
}

EXPORT cuptiActivityFlushAll(uint32_t flags) {
    enum { FORCED = 1 };
    FAIL_IF_ASKED();
    if (!request) return INVALID_OPERATION;
    if (is_in_callback) {
        fputs("simulated CUPTI: flushed from a buffer callback\n", stderr);
        abort();
    }
    /* The real one waits for its worker, which a forked child does not have. */
    while (is_forked || getenv("SIMULATED_CUPTI_HANGING")) pause();
    if (api_version() == VERSION_13_0_48) crash("13.0.48 can in a flush");
    deliver(flags & FORCED ? EVERYTHING : COMPLETE);
    return SUCCESS;
}

/* Since it was last asked. */
EXPORT cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) {
    FAIL_IF_ASKED();
    if (!count) return INVALID_PARAMETER;
    *count = atomic_exchange(&dropped, 0);
    return SUCCESS;
}
