/* Prints, from an interpreter's own headers, each offset that gpuprof's table has for it. */

#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <stdio.h>

#define MINOR PY_MINOR_VERSION
#if MINOR == 7
#include <internal/pystate.h>
#elif MINOR >= 8
#include <internal/pycore_pystate.h>
#endif
#if MINOR >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if MINOR >= 11
#include <internal/pycore_frame.h>
#endif
#if MINOR >= 14
#include <internal/pycore_gc.h>
#include <internal/pycore_interpframe_structs.h>
#endif

#define SHOW(name, value) printf(#name " %zu\n", (size_t)(value))
#define FIELD(name, type, field) SHOW(name, offsetof(type, field))

static void frames(void) {
    FIELD(thread_id, PyThreadState, thread_id);
    FIELD(thread_next, PyThreadState, next);
#if MINOR <= 10
    FIELD(thread_frame, PyThreadState, frame);
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
#elif MINOR <= 12
    FIELD(thread_frame, PyThreadState, cframe);
    FIELD(cframe_frame, _PyCFrame, current_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#else
    FIELD(thread_frame, PyThreadState, current_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if MINOR >= 11
    FIELD(frame_previous, _PyInterpreterFrame, previous);
#endif
#if MINOR == 11
    FIELD(cframe_previous, _PyCFrame, previous);
    FIELD(frame_is_entry, _PyInterpreterFrame, is_entry);
#elif MINOR >= 12
    FIELD(frame_owner, _PyInterpreterFrame, owner);
#endif
#if MINOR >= 14 && defined(Py_GIL_DISABLED)
    FIELD(frame_copy, _PyInterpreterFrame, tlbc_index);
    FIELD(code_copies, PyCodeObject, co_tlbc);
#endif
}

static void objects(void) {
    FIELD(object_type, PyObject, ob_type);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
    FIELD(code_file, PyCodeObject, co_filename);
#if MINOR <= 9
    FIELD(code_line_table, PyCodeObject, co_lnotab);
#else
    FIELD(code_line_table, PyCodeObject, co_linetable);
#endif
#if MINOR >= 11
    FIELD(code_bytecode, PyCodeObject, co_code_adaptive);
    FIELD(class_keys, PyHeapTypeObject, ht_cached_keys);
#endif
#if MINOR >= 12
    FIELD(code_version, PyCodeObject, co_version);
#endif
    FIELD(string_hash, PyASCIIObject, hash);
    SHOW(ascii_header, sizeof(PyASCIIObject));
    SHOW(string_header, sizeof(PyCompactUnicodeObject));

    PyASCIIObject string = {.state.kind = 1};
    unsigned state;
    memcpy(&state, &string.state, sizeof state);
    SHOW(string_kind_bit, __builtin_ctz(state));
}

static void runtime(void) {
#if MINOR >= 13
    FIELD(first_interpreter, _Py_DebugOffsets, runtime_state.interpreters_head);
    FIELD(next_interpreter, _Py_DebugOffsets, interpreter_state.next);
    FIELD(first_thread, _Py_DebugOffsets, interpreter_state.threads_head);
    FIELD(modules, _Py_DebugOffsets, interpreter_state.imports_modules);
    FIELD(own_gil, _Py_DebugOffsets, interpreter_state.gil_runtime_state);
#else
    FIELD(next_interpreter, PyInterpreterState, next);
#if MINOR >= 7
    FIELD(first_interpreter, _PyRuntimeState, interpreters.head);
#endif
#if MINOR >= 11
    FIELD(first_thread, PyInterpreterState, threads.head);
#else
    FIELD(first_thread, PyInterpreterState, tstate_head);
#endif
#if MINOR >= 7 && MINOR <= 11
    FIELD(shared_gil, _PyRuntimeState, ceval.gil);
#endif
#if MINOR == 12
    FIELD(modules, PyInterpreterState, imports.modules);
    FIELD(own_gil, PyInterpreterState, _gil);
#else
    FIELD(modules, PyInterpreterState, modules);
#endif
#endif
}

static void collector(void) {
#if MINOR >= 7 && !defined(Py_GIL_DISABLED)
#if MINOR >= 13
    FIELD(collector_state, _Py_DebugOffsets, interpreter_state.gc);
    FIELD(collecting, _Py_DebugOffsets, gc.collecting);
#else
#if MINOR >= 9
    FIELD(collector_state, PyInterpreterState, gc);
#else
    FIELD(shared_collector_state, _PyRuntimeState, gc);
#endif
    FIELD(collecting, struct _gc_runtime_state, collecting);
#endif
#if MINOR >= 8
    FIELD(oldest_objects, struct _gc_runtime_state, generations[2].head._gc_next);
    FIELD(object_flags, PyGC_Head, _gc_prev);
    SHOW(being_collected, _PyGC_PREV_MASK_COLLECTING);
#endif
    FIELD(gil_holder, struct _gil_runtime_state, last_holder);
    FIELD(gil_switches, struct _gil_runtime_state, switch_number);
#endif
}

int main(void) {
    frames();
    objects();
    runtime();
    collector();
}
