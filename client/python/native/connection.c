// Opening and closing a connection, and how a call releases the GIL and is interrupted.
#include "client/python/native/binding.h"

#include <string.h>

#include "base/memory/allocator.h"
#include "client/lib/client.h"

#define CAPSULE_NAME "tensord.connection"

static void hang_up(td_py_connection *self) {
  self->is_closed = true;
  if (self->is_busy) return; // The running call is cancelled, and closes the client as it ends.
  td_client_close(self->client);
  self->client = NULL;
  td_py_views_fini(&self->base);
}

bool td_py_begin(td_py_connection *connection) {
  if (connection->is_closed || connection->is_busy) {
    td_error_set(&connection->error, "the connection is %s",
                 connection->is_closed ? "closed" : "in another call");
    return td_py_raise(TD_CANCELLED, &connection->error);
  }
  if (connection->client) td_client_set_timeout(connection->client, connection->timeout_ms);
  connection->is_busy = true;
  connection->thread = PyEval_SaveThread();
  return true;
}

// An exception from a signal's handler or a visitor is the cause, and so wins over the code.
bool td_py_end(td_py_connection *connection, td_code code) {
  PyEval_RestoreThread(connection->thread);
  connection->is_busy = false;
  if (connection->is_closed) hang_up(connection);
  if (PyErr_Occurred()) return false;
  if (connection->is_closed && code == TD_UNAVAILABLE)
    code = td_fail(&connection->error, TD_CANCELLED, "the call was cancelled");
  return code == TD_OK || td_py_raise(code, &connection->error);
}

bool td_py_count(td_py_connection *connection, bool is_new) {
  if (!connection->client) return true; // Another thread closed it as the call ended.
  td_traffic totals, latest = td_client_traffic(connection->client);
  td_traffic counted = is_new ? (td_traffic){0} : connection->counted;
  memcpy(&totals, connection->totals.buf, sizeof totals);
  totals.size += latest.size - counted.size;
  totals.moved += latest.moved - counted.moved;
  memcpy(connection->totals.buf, &totals, sizeof totals);
  connection->counted = latest;
  return true;
}

// Runs the handlers of the signals that have come. Ctrl-C's handler raises KeyboardInterrupt.
static bool should_cancel(void *context) {
  td_py_connection *self = context;
  PyEval_RestoreThread(self->thread);
  bool should = PyErr_Occurred() || PyErr_CheckSignals() < 0 || self->is_closed;
  self->thread = PyEval_SaveThread();
  return should;
}

bool td_py_visit(const td_py_visitor *visitor, td_py_describer *describe, const void *entry) {
  PyEval_RestoreThread(visitor->connection->thread);
  PyObject *result = PyObject_CallFunction(visitor->callable, "(N)", describe(entry));
  bool goes_on = result && result != Py_False;
  Py_XDECREF(result);
  visitor->connection->thread = PyEval_SaveThread();
  return goes_on;
}

int td_py_to_connection(PyObject *capsule, void *out_connection) {
  td_py_connection *connection = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  *(td_py_connection **)out_connection = connection;
  return connection != NULL;
}

// A connection can be busy here only in a forked child. Its thread is gone there, and its client
// may be half changed, so that client is not closed.
static void destroy_connection(PyObject *capsule) {
  td_py_connection *self = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  hang_up(self);
  PyBuffer_Release(&self->totals);
  td_deallocate(NULL, self, sizeof *self);
}

static PyObject *create_connection(PyObject *module, PyObject *totals) {
  (void)module;
  td_py_connection *self = td_allocate_zeroed(NULL, sizeof *self, NULL);
  if (!self) return PyErr_NoMemory();
  PyObject *capsule = PyCapsule_New(self, CAPSULE_NAME, destroy_connection);
  if (!capsule) {
    td_deallocate(NULL, self, sizeof *self);
    return NULL;
  }
  if (PyObject_GetBuffer(totals, &self->totals, PyBUF_WRITABLE) == 0) {
    if (self->totals.len == sizeof(td_traffic)) return capsule;
    PyErr_SetString(PyExc_ValueError, "the totals must be two numbers of 64 bits");
  }
  Py_DECREF(capsule);
  return NULL;
}

// Tells whether the daemon is on another host, and whether a fetch has any use for a base.
static PyObject *describe_route(const td_client *client) {
  bool is_remote = client && client->is_remote;
  td_encoding encoding = client ? client->settings.options.encoding : TD_ENCODING_PLAIN;
  bool uses_base = encoding == TD_ENCODING_AUTO ? is_remote : encoding != TD_ENCODING_PLAIN;
  return Py_BuildValue("NN", PyBool_FromLong(is_remote), PyBool_FromLong(uses_base));
}

static PyObject *open_connection(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  td_client_options options = {
      .struct_size = sizeof options, .hang_up_on_refusal = true, .should_cancel = should_cancel};
  unsigned long long timeout_ms, keepalive_ms;
  long long reconnect_ms;
  int waits, encoding;
  if (!PyArg_ParseTuple(args, "O&Kp(zzzzzzzLK)iz:connect", td_py_to_connection, &self, &timeout_ms,
                        &waits, &options.address, &options.token, &options.token_file,
                        &options.tls_ca_file, &options.tls_cert_file, &options.tls_key_file,
                        &options.tls_server_name, &reconnect_ms, &keepalive_ms, &encoding,
                        &options.client_name))
    return NULL;
  options.timeout_ms = self->timeout_ms = timeout_ms;
  options.wait_for_daemon = waits;
  options.reconnect_ms = reconnect_ms;
  options.keepalive_ms = keepalive_ms;
  options.cancel_context = self;
  options.encoding = (td_encoding)encoding;
  if (!TD_PY_CALL(self, td_client_connect(&options, &self->client, &self->error))) return NULL;
  self->has_connected = true;
  return describe_route(self->client);
}

static PyObject *close_connection(PyObject *module, PyObject *capsule) {
  (void)module;
  td_py_connection *self;
  if (!td_py_to_connection(capsule, &self)) return NULL;
  hang_up(self);
  return Py_NewRef(Py_None);
}

static PyObject *interrupt_connection(PyObject *module, PyObject *capsule) {
  (void)module;
  td_py_connection *self;
  if (!td_py_to_connection(capsule, &self)) return NULL;
  if (self->is_busy && self->has_connected) td_channel_interrupt(&self->client->channel);
  hang_up(self);
  return Py_NewRef(Py_None);
}

static PyObject *set_timeout(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  unsigned long long timeout_ms;
  if (!PyArg_ParseTuple(args, "O&K", td_py_to_connection, &self, &timeout_ms)) return NULL;
  self->timeout_ms = timeout_ms;
  return Py_NewRef(Py_None);
}

const PyMethodDef td_py_connection_methods[] = {
    {"create", create_connection, METH_O, NULL},
    {"connect", open_connection, METH_VARARGS, NULL},
    {"close", close_connection, METH_O, NULL},
    {"interrupt", interrupt_connection, METH_O, NULL},
    {"set_timeout", set_timeout, METH_VARARGS, NULL},
    {0},
};
