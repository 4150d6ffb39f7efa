#include "truth.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "timeline.h"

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

static int log_file = -1;

__attribute__((constructor)) static void open_log(void) {
    if (getenv("SIMULATED_GPU_LOG")) log_file = open_shared("truth.log", O_APPEND);
}

void log_truth(const char *kind, const char *name, uint64_t nanoseconds) {
    if (log_file < 0) return;
    char *text;
    size_t length;
    FILE *line = open_memstream(&text, &length);
    fprintf(line, "%s\t%d\t%d\t%s\t%" PRIu64 "\t", kind, getpid(), gettid(), name, nanoseconds);

    void *(*own_state)(void) = PYTHON(PyGILState_GetThisThreadState, void *(*)(void));
    if (own_state && own_state()) {
        int held = PYTHON(PyGILState_Ensure, int (*)(void))();
        void *frame = PYTHON(PyEval_GetFrame, void *(*)(void))();
        if (frame) print_stack(line, frame);
        PYTHON(PyGILState_Release, void (*)(int))(held);
    }
    fputc('\n', line);
    fclose(line);
    if (write(log_file, text, length) < 0) abort();
    free(text);
}
