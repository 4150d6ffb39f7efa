/* Native frames for Python's to stand between. Built with optimisation and no frame pointers. */

#include <pthread.h>
#include <time.h>

/* The empty statement after each call keeps it from becoming a jump. */
#define KEEP_FRAME __asm__ volatile("")
#define FUNCTION __attribute__((noipa))

FUNCTION void spin(void) {
    for (volatile long turn = 0; turn < 100000000; turn++) {}
}

FUNCTION void nap(void) {
    nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    KEEP_FRAME;
}

/* As C++ would name `demo::Layer<int>::run(void (*)())`. */
FUNCTION static void run(void (*callback)(void)) __asm__("_ZN4demo5LayerIiE3runEPFvvE");

/* Its frame is over-aligned and of varying size, which takes an expression to unwind. */
static void run(void (*callback)(void)) {
    volatile int length = 8;
    volatile char aligned[64] __attribute__((aligned(64))), varying[length];
    aligned[0] = varying[0] = 0;
    callback();
    aligned[1] = varying[0];
}

FUNCTION void call_back(void (*callback)(void)) {
    run(callback);
    KEEP_FRAME;
}

/* Like a JIT compiler's code, this has no unwind table, and uses the frame pointer for data. */
void handwritten(void);
__asm__(".text; .globl handwritten; .type handwritten, @function; handwritten:"
#ifdef __aarch64__
        "str x29, [sp, -16]!; mov x29, 1 << 28; 1: subs x29, x29, 1; b.ne 1b; ldr x29, [sp], 16; ret;"
#else
        "push %rbp; mov $300000000, %rbp; 1: dec %rbp; jnz 1b; pop %rbp; ret;"
#endif
        ".size handwritten, . - handwritten");

FUNCTION static void *native_worker(void *nothing) {
    spin();
    return nothing;
}

void run_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, native_worker, NULL);
    pthread_join(thread, NULL);
}

/* Two callers that reach one system call at one depth of stack. */
FUNCTION static void doze(long milliseconds) {
    nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL);
    KEEP_FRAME;
}

FUNCTION static void short_twin(void) {
    doze(5);
    KEEP_FRAME;
}

FUNCTION static void long_twin(void) {
    doze(45);
    KEEP_FRAME;
}

void twins(void) {
    for (int turn = 0; turn < 10; turn++) {
        short_twin();
        long_twin();
    }
}
