// Popping, leases, and the calls on whole queues.
#include "client/python/native/binding.h"

static PyObject *from_delivery(td_delivery *delivery) {
  const td_queue_lease *lease = &delivery->lease;
  PyObject *items = PyTuple_New((Py_ssize_t)lease->count);
  for (size_t i = 0; items && i < lease->count; i++) {
    PyObject *item = TD_PY_TUPLE(td_py_adopt_bundle(delivery->items[i]),
                                 PyLong_FromUnsignedLongLong(lease->ids[i]),
                                 PyLong_FromUnsignedLong(delivery->deliveries[i]));
    delivery->items[i] = NULL;
    if (!item || PyTuple_SetItem(items, (Py_ssize_t)i, item) < 0) Py_CLEAR(items);
  }
  return items ? TD_PY_TUPLE(PyLong_FromUnsignedLongLong(lease->id), items) : NULL;
}

static PyObject *pop(PyObject *module, PyObject *args) {
  (void)module;
  enum { CONNECTION, NAME, MOST, WAIT_MS, LEASE_MS, COUNT };
  PyObject *items[COUNT];
  td_py_connection *self;
  td_pop request = {.struct_size = sizeof request};
  uint64_t most;
  if (!td_py_unpack(args, COUNT, items) || !td_py_to_connection(items[CONNECTION], &self) ||
      !td_py_to_text(items[NAME], &request.name) || !td_py_to_unsigned(items[MOST], &most) ||
      !td_py_to_signed(items[WAIT_MS], &request.wait_ms) ||
      !td_py_to_unsigned(items[LEASE_MS], &request.lease_ms))
    return NULL;
  request.count = most;
  td_delivery *delivery = NULL;
  bool ok = TD_PY_TRANSFER(self, td_client_pop(self->client, &request, &delivery, &self->error));
  PyObject *result = ok ? from_delivery(delivery) : NULL;
  td_delivery_free(delivery);
  return result;
}

typedef td_code lease_call(td_client *client, const td_queue_lease *lease, td_error *error);

// With no `call`, it renews the lease.
static PyObject *act_on_lease(PyObject *args, lease_call *call) {
  td_py_connection *self;
  td_queue_lease lease;
  unsigned long long id, lease_ms = 0;
  PyObject *ids;
  if (!PyArg_ParseTuple(args, "O&(sKO!)|K", td_py_to_connection, &self, &lease.name, &id,
                        &PyTuple_Type, &ids, &lease_ms))
    return NULL;
  td_arena arena = {0};
  lease.id = id;
  lease.ids = (const uint64_t *)td_py_to_dims(&arena, ids, &lease.count);
  bool ok = lease.ids &&
            TD_PY_CALL(self, call ? call(self->client, &lease, &self->error)
                                  : td_client_renew(self->client, &lease, lease_ms, &self->error));
  td_arena_fini(&arena);
  return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *confirm(PyObject *module, PyObject *args) {
  (void)module;
  return act_on_lease(args, td_client_confirm);
}

static PyObject *requeue(PyObject *module, PyObject *args) {
  (void)module;
  return act_on_lease(args, td_client_requeue);
}

static PyObject *renew(PyObject *module, PyObject *args) {
  (void)module;
  return act_on_lease(args, NULL);
}

static PyObject *from_queue(const void *entry) {
  const td_queue_info *info = entry;
  return TD_PY_TUPLE(
      td_py_from_text(info->name), td_py_from_text(info->device),
      PyLong_FromUnsignedLongLong(info->length), PyLong_FromUnsignedLongLong(info->size),
      PyLong_FromUnsignedLongLong(info->leased),
      PyLong_FromUnsignedLongLong(info->waiting_producers),
      PyLong_FromUnsignedLongLong(info->waiting_consumers),
      PyLong_FromUnsignedLongLong(info->pushed), PyLong_FromUnsignedLongLong(info->confirmed),
      PyLong_FromUnsignedLongLong(info->returned), PyLong_FromUnsignedLongLong(info->dropped));
}

static bool visit_queue(void *visitor, const td_queue_info *info) {
  return td_py_visit(visitor, from_queue, info);
}

static PyObject *list_queues(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  const char *prefix;
  PyObject *visit;
  bool ok = PyArg_ParseTuple(args, "O&sO:queues", td_py_to_connection, &self, &prefix, &visit) &&
            TD_PY_CALL(self, td_client_list_queues(self->client, prefix, visit_queue,
                                                   &(td_py_visitor){self, visit}, &self->error));
  return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *remove_queue(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  const char *name;
  bool ok = PyArg_ParseTuple(args, "O&s:remove_queue", td_py_to_connection, &self, &name) &&
            TD_PY_CALL(self, td_client_remove_queue(self->client, name, &self->error));
  return ok ? Py_NewRef(Py_None) : NULL;
}

const PyMethodDef td_py_queue_methods[] = {
    {"pop", pop, METH_VARARGS, NULL},
    {"confirm", confirm, METH_VARARGS, NULL},
    {"requeue", requeue, METH_VARARGS, NULL},
    {"renew", renew, METH_VARARGS, NULL},
    {"list_queues", list_queues, METH_VARARGS, NULL},
    {"remove_queue", remove_queue, METH_VARARGS, NULL},
    {0},
};
