/* What the jobs cannot do in Python: it is too slow for 200,000 events a second, and its speed
 * varies by more than the slowdowns that are to be measured. */

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Reading the clock takes a tenth of this, and any interrupt several times as long. */
enum { LONGEST_UNDISTURBED_STEP = 300 };

/* NV_ESC_RM_CONTROL, the commonest of NVIDIA's requests. */
struct control {
    uint32_t words[8];
};
#define CONTROL _IOWR('F', 0x2a, struct control)

/* The job sets these. */
int64_t work_per_event;
int (*launch_kernel)(void *kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                     void *stream, void **parameters, void **extra);
void *kernel;
int device_file;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Stands for a fixed amount of computing. It takes as long on a fast CPU as on a slow one, but
 * makes no progress while it is interrupted, stopped or preempted. */
void work(int nanoseconds) {
    if (nanoseconds <= 0) return;
    for (int64_t done = 0, before = now(), after; done < nanoseconds; before = after) {
        after = now();
        if (after - before <= LONGEST_UNDISTURBED_STEP) done += after - before;
    }
}

int launch(void) {
    int status = launch_kernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    work(work_per_event);
    return status;
}

void request(void) {
    ioctl(device_file, CONTROL, &(struct control){0});
    work(work_per_event);
}

static int there[2], back[2];

static void *echo(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1;) {
        work(work_per_event);
        if (write(back[1], &byte, 1) != 1) break;
    }
    abort();
}

void start_echo(void) {
    pthread_t thread;
    if (pipe(there) || pipe(back) || pthread_create(&thread, NULL, echo, NULL)) abort();
}

/* Two context switches, as both threads have the same CPU. */
void round_trip(void) {
    char byte = 0;
    if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) abort();
}

void round_trips(int count) {
    while (count--) round_trip();
}

void system_calls(int count) {
    while (count--) syscall(SYS_getppid);
}

void requests(int count) {
    while (count--) request();
}
