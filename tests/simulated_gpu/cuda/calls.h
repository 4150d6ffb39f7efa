/* How a call enters the driver. Every body runs under one lock, which only a wait lets go of. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* CUresult. */
#define ERRORS(each) \
    each(INVALID_VALUE, 1) each(OUT_OF_MEMORY, 2) each(NOT_INITIALIZED, 3) each(DEVICE_UNAVAILABLE, 46) \
    each(NO_DEVICE, 100) each(INVALID_DEVICE, 101) each(INVALID_CONTEXT, 201) each(FILE_NOT_FOUND, 301) \
    each(INVALID_HANDLE, 400) each(ILLEGAL_STATE, 401) each(NOT_FOUND, 500) each(NOT_READY, 600) \
    each(CONTEXT_IS_DESTROYED, 709) each(HOST_MEMORY_ALREADY_REGISTERED, 712) \
    each(HOST_MEMORY_NOT_REGISTERED, 713) each(NOT_SUPPORTED, 801) each(STREAM_CAPTURE_UNSUPPORTED, 900) \
    each(STREAM_CAPTURE_UNMATCHED, 903) each(CAPTURED_EVENT, 907)
#define ENUMERATOR(name, number) name = number,
enum { SUCCESS, ERRORS(ENUMERATOR) };

#define TRY(expression) \
    do { \
        int failure = (expression); \
        if (failure) return failure; \
    } while (0)

/* Every argument in the API is an integer or a pointer, so one signature can carry them all. */
#define WORDS \
    uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h, uint64_t i, \
        uint64_t j, uint64_t k

/* For what the real driver lacks: the ways for workloads and libcupti to reach into this one. */
#define EXPORTED __attribute__((visibility("default")))

/* CUPTI's name for a driver call, or NULL. Most ids are not NVIDIA's. */
const char *driver_call_name(uint32_t id);

/* The exported function that the client called on this thread, with any suffixes. */
const char *call_symbol(void);
bool call_is_async(void);
bool call_is_per_thread(void);

void lock_driver(void);
void unlock_driver(void);
