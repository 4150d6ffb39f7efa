#include "truth.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../timeline.h"
#include "calls.h"

/* A function of the Python that loaded us, which we are not linked against. */
#define PYTHON(name, type) ({ static void *found; ((type)(found = found ?: dlsym(RTLD_DEFAULT, #name))); })

static void *attribute(void *object, const char *name) {
    return PYTHON(PyObject_GetAttrString, void *(*)(void *, const char *))(object, name);
}

static void release(void *object) { PYTHON(Py_DecRef, void (*)(void *))(object); }

static void print_stack(FILE *line, void *frame) {
    void *caller = attribute(frame, "f_back");
    if (caller != PYTHON(_Py_NoneStruct, void *)) {
        print_stack(line, caller);
        fputc(';', line);
    }
    void *code = attribute(frame, "f_code"), *name = attribute(code, "co_name");
    fprintf(line, "%s:%d", PYTHON(PyUnicode_AsUTF8, const char *(*)(void *))(name),
            PYTHON(PyFrame_GetLineNumber, int (*)(void *))(frame));
    release(name);
    release(code);
    release(caller);
}

static char *python_stack(void) {
    char *text;
    size_t length;
    FILE *line = open_memstream(&text, &length);
    void *(*own_state)(void) = PYTHON(PyGILState_GetThisThreadState, void *(*)(void));
    if (own_state && own_state()) {
        int held = PYTHON(PyGILState_Ensure, int (*)(void))();
        void *frame = PYTHON(PyEval_GetFrame, void *(*)(void))();
        if (frame) print_stack(line, frame);
        PYTHON(PyGILState_Release, void (*)(int))(held);
    }
    fclose(line);
    return text;
}

struct entry {
    const char *kind;
    char *name, *keys;
    uint64_t nanoseconds;
    struct entry *next;
};

static int log_file = -1;
static __thread struct entry *first_entry, *last_entry;

__attribute__((constructor)) static void open_log(void) {
    if (getenv("SIMULATED_GPU_LOG")) log_file = open_shared("truth.log", O_APPEND);
}

static void add_entry(const char *kind, const char *name, size_t length, uint64_t nanoseconds) {
    if (log_file < 0) return;
    struct entry *entry = malloc(sizeof *entry);
    *entry = (struct entry){kind, strndup(name, length), NULL, nanoseconds, NULL};
    *(first_entry ? &last_entry->next : &first_entry) = entry;
    last_entry = entry;
}

void log_call(const char *kind, uint64_t nanoseconds) {
    add_entry(kind, call_symbol(), strcspn(call_symbol(), "_"), nanoseconds);
}

void log_ioctl(const char *name, uint64_t nanoseconds) { add_entry("ioctl", name, strlen(name), nanoseconds); }

void log_keys(const char *format, ...) {
    if (log_file < 0) return;
    char *before = last_entry->keys, *added;
    va_list values;
    va_start(values, format);
    if (vasprintf(&added, format, values) < 0) abort();
    va_end(values);
    if (asprintf(&last_entry->keys, "%s%s%s", before ?: "", before ? " " : "", added) < 0) abort();
    free(before);
    free(added);
}

void flush_truth(void) {
    struct entry *entry = first_entry;
    if (!entry) return;
    /* Reading the stack can run finalizers, and they may call the driver. */
    first_entry = NULL;
    char *stack = python_stack(), *text;
    size_t length;
    FILE *lines = open_memstream(&text, &length);
    for (int pid = getpid(), tid = syscall(SYS_gettid); entry;) {
        fprintf(lines, "%s\t%d\t%d\t%s\t%" PRIu64 "\t%s\t%s\n", entry->kind, pid, tid, entry->name,
                entry->nanoseconds, stack, entry->keys ?: "");
        struct entry *next = entry->next;
        free(entry->name);
        free(entry->keys);
        free(entry);
        entry = next;
    }
    if (fclose(lines) || write(log_file, text, length) < 0) abort();
    free(text);
    free(stack);
}
