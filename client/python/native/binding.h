// What the files of the extension module share. tensord/_native.pyi describes its functions, which
// take plain values and tuples; whatever makes the package pleasant is written in Python.
//
// A function here fails as CPython's do: with NULL, false or 0, and an exception set.
#ifndef TD_PYTHON_BINDING_H
#define TD_PYTHON_BINDING_H

// One build serves CPython 3.11 and all that follow, whichever of them it takes its headers from.
// So no format may have a '#': the headers of 3.13 no longer call the functions that 3.11 needs for
// one. PY_SSIZE_T_CLEAN is left undefined, so that such a format fails on 3.11 in every build.
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

// In the headers of 3.12 these macros take no reference, though 3.11 counts them. Use Py_NewRef.
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED

#include "base/error.h"
#include "base/memory/arena.h"
#include "tensord/client.h"

// Tensors in Python's buffers, which stay where they are while the GIL is released. Starts zeroed.
typedef struct td_py_views {
  td_view *items;
  size_t count;
  Py_buffer *buffers;
  PyObject *tuple; // It owns the names.
  td_arena arena;
} td_py_views;

// Reads a tuple of `View` tuples. Call td_py_views_fini even if this fails.
bool td_py_views_read(td_py_views *self, PyObject *tuple);
void td_py_views_fini(td_py_views *self);

// A client, and the state of its call. The GIL guards every field but `client` and `error`, which
// belong to the calling thread while `is_busy` is set.
typedef struct td_py_connection {
  td_client *client;
  bool has_connected; // From then on, no call changes the pointer `client`.
  bool is_busy;
  bool is_closed;
  PyThreadState *thread; // The caller's thread state, while it has released the GIL.
  uint64_t timeout_ms;   // For the calls that follow.
  td_error error;
  Py_buffer totals;   // A td_traffic, which all the connections of a store add to.
  td_traffic counted; // The part of the latest transfer that is in the totals.
  td_py_views base;   // Of a fetch that has begun, until the caller ends it.
} td_py_connection;

// Runs a call of the client library without the GIL, and tells whether it succeeded.
#define TD_PY_CALL(connection, call) (td_py_begin(connection) && td_py_end(connection, call))
bool td_py_begin(td_py_connection *connection);
bool td_py_end(td_py_connection *connection, td_code code);

// As TD_PY_CALL, for a call that starts a send or a fetch. It adds their traffic to the totals.
#define TD_PY_TRANSFER(connection, call)                                                           \
  (TD_PY_CALL(connection, call) && td_py_count(connection, true))
// Adds what has not been counted of the latest transfer, and returns true.
bool td_py_count(td_py_connection *connection, bool is_new);

// The context of a C visitor that passes each entry to a Python callable. The walk ends when that
// raises, or returns False.
typedef struct td_py_visitor {
  td_py_connection *connection;
  PyObject *callable;
} td_py_visitor;

typedef PyObject *td_py_describer(const void *entry);
bool td_py_visit(const td_py_visitor *visitor, td_py_describer *describe, const void *entry);

// The converter, for "O&", from a capsule to its td_py_connection.
int td_py_to_connection(PyObject *capsule, void *out_connection);

// The converter, for "O&", from a bytes object to a td_string that points into it.
int td_py_to_string(PyObject *bytes, void *out_string);

// Raises the package's exception for `code`, and returns NULL.
PyObject *td_py_raise(td_code code, const td_error *error);

// Returns memory for `count` items, which lasts as long as the arena.
void *td_py_allocate(td_arena *arena, size_t count, size_t item_size);

// Each td_py_to_ function below turns a tuple into an array in the arena. Texts point into the
// tuple, which is immutable, so they stay valid while another thread has the GIL.
const char **td_py_to_texts(td_arena *arena, PyObject *tuple, size_t *out_count);
td_metadata *td_py_to_pairs(td_arena *arena, PyObject *tuple, size_t *out_count);
int64_t *td_py_to_dims(td_arena *arena, PyObject *tuple, size_t *out_rank);
// `boxes` has a pair of tuples, the beginnings and the ends, for each of the `count` keys.
td_tensor_box *td_py_to_boxes(td_arena *arena, const char *const *keys, size_t count,
                              PyObject *boxes);

// The readers below take the place of PyArg_ParseTuple, whose formats are too slow for the calls
// that a small transfer makes.

// Borrows the items of a tuple, which must have `count` of them.
bool td_py_unpack(PyObject *tuple, size_t count, PyObject **out_items);
// The text lasts as long as the str. Only the second accepts None, which is NULL.
bool td_py_to_text(PyObject *str, const char **out_text);
bool td_py_to_optional_text(PyObject *str, const char **out_text);
bool td_py_to_unsigned(PyObject *number, uint64_t *out_number);
bool td_py_to_signed(PyObject *number, int64_t *out_number);
bool td_py_to_bool(PyObject *object, bool *out_value);

// Returns a tuple that takes over the new references given. Any may be NULL, for a failure.
#define TD_PY_TUPLE(...)                                                                           \
  td_py_tuple((PyObject *[]){__VA_ARGS__}, sizeof((PyObject *[]){__VA_ARGS__}) / sizeof(PyObject *))
PyObject *td_py_tuple(PyObject *const *items, size_t count);

// Returns a str, or None for NULL. A text that was cut short inside a character is no error.
PyObject *td_py_from_text(const char *text);
// Returns a tuple of what `describe` makes of each item of the array.
PyObject *td_py_from_array(const void *array, size_t count, size_t item_size,
                           td_py_describer *describe);
PyObject *td_py_from_dims(const int64_t *dims, size_t rank);
td_py_describer td_py_from_bundle;

// Returns a bundle's device and size.
PyObject *td_py_from_place(const td_bundle_info *info);
// Returns a capsule that frees `info`, which a failure frees at once.
PyObject *td_py_adopt_bundle(td_bundle_info *info);

// The module's state.
typedef struct td_py_state {
  PyObject *memory_type;
} td_py_state;

bool td_py_add_memory_type(PyObject *module);
// Returns a writable buffer, which keeps `owner` alive.
PyObject *td_py_memory(PyObject *module, PyObject *owner, void *data, size_t size);

extern const PyMethodDef td_py_connection_methods[], td_py_send_methods[], td_py_fetch_methods[],
    td_py_bundle_methods[], td_py_memory_methods[], td_py_catalog_methods[], td_py_watch_methods[],
    td_py_function_methods[], td_py_string_methods[], td_py_dlpack_methods[],
    td_py_client_methods[], td_py_queue_methods[];

#endif
