// What the files of the extension module share. tensord/_native.pyi describes its functions, which
// take plain values and tuples; whatever makes the package pleasant is written in Python.
//
// A function here fails as CPython's do: with NULL, false or 0, and an exception set.
#ifndef TD_PYTHON_BINDING_H
#define TD_PYTHON_BINDING_H

#define Py_LIMITED_API 0x030b0000 // One build serves CPython 3.11 and all that follow.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/arena.h"
#include "base/error.h"
#include "tensord/client.h"

// A client, and the call that it is in. The GIL guards all but `client` and `error`, which are the
// calling thread's while it is busy.
typedef struct td_py_connection {
  td_client *client;
  bool is_busy;
  bool is_closed;
  PyThreadState *thread; // The caller's, while it has let go of the GIL.
  td_error error;
} td_py_connection;

// Runs a call of the client library without the GIL, and tells whether it succeeded.
#define TD_PY_CALL(connection, call) (td_py_begin(connection) && td_py_end(connection, call))
bool td_py_begin(td_py_connection *connection);
bool td_py_end(td_py_connection *connection, td_code code);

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

// Raises the package's exception for `code`, and returns NULL.
PyObject *td_py_raise(td_code code, const td_error *error);

// Returns room for `count` items.
void *td_py_allocate(td_arena *arena, size_t count, size_t item_size);

// These read a tuple of str, and one of pairs of str. The results point into the tuple, which
// cannot change while another thread has the GIL.
const char **td_py_to_texts(td_arena *arena, PyObject *tuple, size_t *out_count);
td_metadata *td_py_to_pairs(td_arena *arena, PyObject *tuple, size_t *out_count);
int64_t *td_py_to_dims(td_arena *arena, PyObject *tuple, size_t *out_rank);

// None for NULL. A text that was cut short inside a character is no error.
PyObject *td_py_from_text(const char *text);
// A tuple with an item for each of an array's.
PyObject *td_py_from_array(const void *array, size_t count, size_t item_size,
                           td_py_describer *describe);
PyObject *td_py_from_dims(const int64_t *dims, size_t rank);
td_py_describer td_py_from_bundle;

extern const PyMethodDef td_py_connection_methods[], td_py_send_methods[], td_py_fetch_methods[],
    td_py_catalog_methods[], td_py_function_methods[], td_py_string_methods[],
    td_py_dlpack_methods[];

#endif
