// Prints where one release of CPython keeps what a stack is made of, as a `Layout` of the injection library.
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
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

int main(void) {
  puts("Layout {");
  SHOW(minor_version, PY_MINOR_VERSION);
  frames();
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
