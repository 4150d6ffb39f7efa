/* Works as PyTorch's autograd engine does: a native thread launches while the caller sleeps. */

#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stddef.h>
#include <unistd.h>

int cuCtxSetCurrent(void *context);
int cuLaunchKernel(void *function, int, int, int, int, int, int, int, void *stream, void **, void **);

static sem_t begun, done;
static void *context, *kernel;
static int launches;
static void (*hook)(void);

static void *work(void *name) {
    if (name) pthread_setname_np(pthread_self(), name);
    cuCtxSetCurrent(context);
    for (;;) {
        sem_wait(&begun);
        /* The real one walks its graph first. */
        usleep(2000);
        for (int count = 0; count < launches; count++)
            cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
        if (hook) hook();
        sem_post(&done);
    }
    return NULL;
}

void start_engine(void *its_context, void *its_kernel, char *name) {
    context = its_context, kernel = its_kernel;
    pthread_create(&(pthread_t){0}, NULL, work, name);
}

void run(int its_launches, void (*its_hook)(void)) {
    launches = its_launches, hook = its_hook;
    sem_post(&begun);
    sem_wait(&done);
}
