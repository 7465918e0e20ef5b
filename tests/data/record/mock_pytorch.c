// A stand-in for libtorch_cpu.so: RecordFunction and its callbacks, under their C++ names and with their layouts.
// With MOCK_PYTORCH_MOVED set, the sequence number lies elsewhere, as it might in another release.
#include <stdint.h>
#include <stdlib.h>

#define NAMED(symbol, declaration) declaration __asm__(symbol); declaration

struct tensor { const void *table; uint64_t unused[7], dimensions; int64_t sizes[5], strides[5], more[8]; };
struct value { const struct tensor *payload; uint32_t tag; };
struct callback {
  void *(*start)(void *result, void *);
  void (*end)(void *, void *);
  double probability;
  char scopes[10], needs_inputs;
};
struct operator {
  const void *table;
  const char *name;
  uint64_t scope, unused[22];
  int64_t number;
  const struct value *inputs;
  uint64_t input_count, more[10], forward_thread;
  char started[8];
};

const void *tensor_table[4] __asm__("_ZTVN3c1010TensorImplE") = {0};
struct tensor undefined __asm__("_ZN3c1019UndefinedTensorImpl10_singletonE") = {.dimensions = 1, .strides = {1}};
static struct callback callbacks[8];
static _Atomic char enabled[8];
static int count;
static _Atomic uint64_t threads;
static __thread uint64_t thread, next_number;

NAMED("_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE", long add(struct callback it)) {
  return callbacks[count] = it, enabled[count] = 1, count++;
}
NAMED("_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE", long add_local(struct callback it)) { return add(it); }
NAMED("_ZN2at14removeCallbackEm", void remove_callback(long handle)) { enabled[handle] = 0; }
NAMED("_ZN2at15disableCallbackEm", void disable(long handle)) { enabled[handle] = 0; }
NAMED("_ZN2at16reenableCallbackEm", void enable(long handle)) { enabled[handle] = 1; }
NAMED("_ZN2at15sequence_number4peekEv", uint64_t peek(void)) { return next_number; }
NAMED("_ZN2at14RecordFunction15currentThreadIdEv", uint64_t thread_id(void)) { return thread = thread ? thread : ++threads; }
NAMED("_ZNK2at14RecordFunction4nameEv", const char *name_of(struct operator *it)) { return it->name; }
NAMED("_ZNK2at14RecordFunction10num_inputsEv", uint64_t count_inputs(struct operator *it)) { return it->input_count; }
NAMED("_ZN2at14RecordFunctionC1ENS_11RecordScopeE", void make(struct operator *it, char scope)) {
  *it = (struct operator){.table = callbacks, .scope = scope};
}
NAMED("_ZN2at14RecordFunction6beforeEPKcl", void begin(struct operator *it, const char *name, int64_t number)) {
  it->name = name, it->number = getenv("MOCK_PYTORCH_MOVED") ? 0 : number;
  for (int each = 0; each < 8; each++)
    if ((it->started[each] = enabled[each] && callbacks[each].start && callbacks[each].scopes[it->scope]))
      callbacks[each].start(&(void *){0}, it);
}
NAMED("_ZN2at14RecordFunctionD1Ev", void end(struct operator *it)) {
  for (int each = 0; each < 8; each++)
    if (it->started[each] && callbacks[each].end) callbacks[each].end(it, 0);
}

// The program's side.

int mock_is_hooked(void) { return enabled[1] || enabled[2]; }

static void run(const char *name, int64_t number, int64_t rows, int makes_node, void (*body)(void)) {
  struct tensor tensor = {.table = tensor_table + 2, .dimensions = 2, .sizes = {rows, 4}};
  struct value inputs[] = {{&tensor, 1}, {(void *)42, 4}, {&undefined, 1}};
  struct operator it;
  int needs_inputs = 0;
  for (int each = 0; each < 8; each++) needs_inputs |= enabled[each] && callbacks[each].needs_inputs;
  make(&it, 0), it.inputs = inputs, it.input_count = rows && needs_inputs ? 3 : 0, begin(&it, name, number);
  next_number += makes_node, body(), end(&it);
}

// Returns the sequence number of the autograd node, if it makes one.
long mock_operator(const char *name, int rows, int makes_node, void (*body)(void)) {
  long number = next_number;
  return thread_id(), run(name, number, rows, makes_node, body), number;
}

// Runs the node that the first thread made, and then adds up its gradients.
void mock_backward(long number, void (*body)(void)) {
  struct operator engine, node;
  make(&engine, 0), begin(&engine, "autograd::engine::evaluate_function: MmBackward0", -1);
  make(&node, 1), node.forward_thread = 1, begin(&node, "MmBackward0", number);
  run("aten::mm", -1, 0, 0, body), end(&node);
  run("aten::add", -1, 0, 0, body), end(&engine);
}
