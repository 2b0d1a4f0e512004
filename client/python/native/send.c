// Sending: one at a time, or many in flight.
#include "client/python/native/binding.h"

struct sending {
  td_py_connection *connection;
  td_send send;
  td_arena arena;
  Py_buffer *buffers; // One for each of `send.count`. They keep the data where it is.
};

static bool read_tensors(struct sending *self, PyObject *tuple) {
  size_t count = (size_t)PyTuple_Size(tuple);
  td_view *views = td_py_allocate(&self->arena, count, sizeof *views);
  self->buffers = td_py_allocate(&self->arena, count, sizeof *self->buffers);
  self->send.tensors = views;
  if (!views || !self->buffers) return false;
  for (size_t i = 0; i < count; i++) {
    const char *name;
    int dtype;
    PyObject *shape;
    Py_buffer *buffer = &self->buffers[i];
    if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, (Py_ssize_t)i), "ziOy*:send", &name, &dtype,
                          &shape, buffer))
      return false;
    self->send.count++;
    views[i] = (td_view){name, (td_dtype)dtype, .data = buffer->buf, .size = (size_t)buffer->len};
    views[i].dims = td_py_to_dims(&self->arena, shape, &views[i].rank);
    if (!views[i].dims) return false;
  }
  return true;
}

static bool sending_init(struct sending *self, PyObject *args) {
  *self = (struct sending){.send.struct_size = sizeof self->send};
  td_send *send = &self->send;
  PyObject *tensors, *metadata;
  int if_absent;
  unsigned long long if_version, ttl_ms;
  if (!PyArg_ParseTuple(args, "O&sO!(zOpKK):send", td_py_to_connection, &self->connection,
                        &send->name, &PyTuple_Type, &tensors, &send->device, &metadata, &if_absent,
                        &if_version, &ttl_ms))
    return false;
  send->if_absent = if_absent;
  send->if_version = if_version;
  send->ttl_ms = ttl_ms;
  send->metadata = td_py_to_pairs(&self->arena, metadata, &send->metadata_count);
  return send->metadata && read_tensors(self, tensors);
}

static void sending_fini(struct sending *self) {
  for (size_t i = 0; i < self->send.count; i++)
    PyBuffer_Release(&self->buffers[i]);
  td_arena_fini(&self->arena);
}

static PyObject *send_bundle(PyObject *module, PyObject *args) {
  (void)module;
  struct sending self;
  uint64_t version;
  bool ok = sending_init(&self, args) &&
            TD_PY_CALL(self.connection, td_client_send(self.connection->client, &self.send,
                                                       &version, &self.connection->error));
  sending_fini(&self);
  return ok ? PyLong_FromUnsignedLongLong(version) : NULL;
}

static PyObject *post(PyObject *module, PyObject *args) {
  (void)module;
  struct sending self;
  bool ok = sending_init(&self, args) &&
            TD_PY_CALL(self.connection, td_client_post(self.connection->client, &self.send,
                                                       &self.connection->error));
  sending_fini(&self);
  return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *collect(PyObject *module, PyObject *capsule) {
  (void)module;
  td_py_connection *self;
  uint64_t version;
  bool ok = td_py_to_connection(capsule, &self) &&
            TD_PY_CALL(self, td_client_collect(self->client, &version, &self->error));
  return ok ? PyLong_FromUnsignedLongLong(version) : NULL;
}

const PyMethodDef td_py_send_methods[] = {
    {"send", send_bundle, METH_VARARGS, NULL},
    {"post", post, METH_VARARGS, NULL},
    {"collect", collect, METH_O, NULL},
    {0},
};
