// Prints where one release of CPython keeps what a stack is made of, as a `Layout` of the injection library.
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_pystate.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define SHOW(name, value) printf(#name ": %zu,\n", (size_t)(value))
// The bits that a field of a string's state takes.
#define MASK(name) ({ PyASCIIObject string = {0}; uint32_t bits; string.state.name--; memcpy(&bits, &string.state, 4); bits; })

#if PY_MINOR_VERSION < 11
static void frames(void) {
  printf("to_frame: &[%zu],\n", offsetof(PyThreadState, frame));
  SHOW(previous, offsetof(PyFrameObject, f_back));
  SHOW(code, offsetof(PyFrameObject, f_code));
  SHOW(first_local, offsetof(PyFrameObject, f_localsplus));
  puts("position: Position::Index {");
  SHOW(at, offsetof(PyFrameObject, f_lasti));
  SHOW(unit, PY_MINOR_VERSION < 10 ? 1 : sizeof(_Py_CODEUNIT));
  puts("},");
}
#else
#if PY_MINOR_VERSION < 13
#define f_executable f_code
#define instr_ptr prev_instr
#endif
static void frames(void) {
#if PY_MINOR_VERSION < 13
  printf("to_frame: &[%zu, %zu],\n", offsetof(PyThreadState, cframe), offsetof(_PyCFrame, current_frame));
#else
  printf("to_frame: &[%zu],\n", offsetof(PyThreadState, current_frame));
#endif
  SHOW(previous, offsetof(_PyInterpreterFrame, previous));
  SHOW(code, offsetof(_PyInterpreterFrame, f_executable));
  SHOW(first_local, offsetof(_PyInterpreterFrame, localsplus));
  puts("position: Position::Pointer {");
  SHOW(at, offsetof(_PyInterpreterFrame, instr_ptr));
  SHOW(unit, sizeof(_Py_CODEUNIT));
  SHOW(instructions, offsetof(PyCodeObject, co_code_adaptive));
  SHOW(first_traceable, offsetof(PyCodeObject, _co_firsttraceable));
  SHOW(owner, offsetof(_PyInterpreterFrame, owner));
  SHOW(generator, FRAME_OWNED_BY_GENERATOR);
  SHOW(last_python_owner, FRAME_OWNED_BY_FRAME_OBJECT);
  puts("},");
}
#endif

#define ADDRESS(name, kind, type, field) printf(#name ": Address::" #kind "(%zu),\n", offsetof(type, field))
#if PY_MINOR_VERSION < 10
#define co_linetable co_lnotab
#endif
#define IN_CODE(field) offsetof(PyCodeObject, field)
_Static_assert(IN_CODE(co_firstlineno) < IN_CODE(co_filename) && IN_CODE(co_filename) < IN_CODE(co_name) &&
                   IN_CODE(co_name) < IN_CODE(co_linetable), "The sampler reads these as one piece.");

static void sampling(void) {
  puts("sampling: SamplingLayout {");
#if PY_MINOR_VERSION < 11
  SHOW(first_thread, offsetof(PyInterpreterState, tstate_head));
  printf("generator: Some(%zu),\n", offsetof(PyFrameObject, f_gen));
#else
  SHOW(first_thread, offsetof(PyInterpreterState, threads.head));
  puts("generator: None,");
#endif
  SHOW(next_thread, offsetof(PyThreadState, next));
  SHOW(interpreter, offsetof(PyThreadState, interp));
  SHOW(pthread, offsetof(PyThreadState, thread_id));
  SHOW(bytes_length, offsetof(PyVarObject, ob_size));
  SHOW(bytes_start, offsetof(PyBytesObject, ob_sval));
#if PY_MINOR_VERSION < 9
  ADDRESS(collecting, InRuntime, _PyRuntimeState, gc.collecting);
#elif PY_MINOR_VERSION < 13
  ADDRESS(collecting, InInterpreter, PyInterpreterState, gc.collecting);
#else
  printf("collecting: Address::Published([%zu, %zu]),\n", offsetof(_PyRuntimeState, debug_offsets.interpreter_state.gc),
         offsetof(_PyRuntimeState, debug_offsets.gc.collecting));
#endif
#if PY_MINOR_VERSION < 12
  ADDRESS(lock, InRuntime, _PyRuntimeState, ceval.gil);
#else
  ADDRESS(lock, PointedTo, PyInterpreterState, ceval.gil);
#endif
  SHOW(lock_size, sizeof(struct _gil_runtime_state));
  SHOW(lock_holder, offsetof(struct _gil_runtime_state, last_holder));
  SHOW(is_locked, offsetof(struct _gil_runtime_state, locked));
  puts("},");
}

int main(void) {
  puts("Layout {");
  SHOW(minor_version, PY_MINOR_VERSION);
  frames();
  sampling();
  SHOW(object_type, offsetof(PyObject, ob_type));
  SHOW(type_name, offsetof(PyTypeObject, tp_name));
  SHOW(referent, offsetof(PyWeakReference, wr_object));
  SHOW(file_name, offsetof(PyCodeObject, co_filename));
  SHOW(function_name, offsetof(PyCodeObject, co_name));
  SHOW(first_line, offsetof(PyCodeObject, co_firstlineno));
#if PY_MINOR_VERSION < 10
  SHOW(line_table, offsetof(PyCodeObject, co_lnotab));
#else
  SHOW(line_table, offsetof(PyCodeObject, co_linetable));
#endif
#if PY_MINOR_VERSION < 12
  puts("serial: None,");
#else
  printf("serial: Some(%zu),\n", offsetof(PyCodeObject, co_version));
#endif
  puts("string: StringLayout {");
  SHOW(length, offsetof(PyASCIIObject, length));
  SHOW(state, offsetof(PyASCIIObject, state));
  SHOW(width_bits, MASK(kind));
  SHOW(compact_bit, MASK(compact));
  SHOW(ascii_bit, MASK(ascii));
  SHOW(ascii_characters, sizeof(PyASCIIObject));
  SHOW(other_characters, sizeof(PyCompactUnicodeObject));
  puts("},\n},");
}
