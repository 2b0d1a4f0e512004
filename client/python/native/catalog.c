// The calls that move no tensors: listings, and changes inside the daemon.
#include "client/python/native/binding.h"

static bool visit_bundle(void *visitor, const td_bundle_info *info) {
  return td_py_visit(visitor, td_py_from_bundle, info);
}

static PyObject *list_bundles(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  const char *prefix, *after;
  PyObject *visit;
  bool ok =
      PyArg_ParseTuple(args, "O&ssO:list", td_py_to_connection, &self, &prefix, &after, &visit) &&
      TD_PY_CALL(self, td_client_list(self->client, prefix, after, visit_bundle,
                                      &(td_py_visitor){self, visit}, &self->error));
  return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *list_history(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  const char *name;
  PyObject *visit;
  bool ok = PyArg_ParseTuple(args, "O&sO:history", td_py_to_connection, &self, &name, &visit) &&
            TD_PY_CALL(self, td_client_history(self->client, name, visit_bundle,
                                               &(td_py_visitor){self, visit}, &self->error));
  return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *from_device(const void *entry) {
  const td_device_info *info = entry;
  return Py_BuildValue("NKKKKK", td_py_from_text(info->name),
                       (unsigned long long)info->bundle_count, (unsigned long long)info->size,
                       (unsigned long long)info->used, (unsigned long long)info->limit,
                       (unsigned long long)info->held);
}

static bool visit_device(void *visitor, const td_device_info *info) {
  return td_py_visit(visitor, from_device, info);
}

static PyObject *list_devices(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  PyObject *visit;
  bool ok = PyArg_ParseTuple(args, "O&O", td_py_to_connection, &self, &visit) &&
            TD_PY_CALL(self, td_client_devices(self->client, visit_device,
                                               &(td_py_visitor){self, visit}, &self->error));
  return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *from_total(const void *entry) {
  const td_op_total *total = entry;
  return Py_BuildValue("(Ns)K", td_py_from_text(total->op), td_code_name(total->code),
                       (unsigned long long)total->count);
}

static PyObject *from_follower(const void *entry) {
  const td_follower_info *info = *(const td_follower_info *const *)entry;
  return Py_BuildValue(
      "NKNKNNNNNdNd", td_py_from_text(info->name), (unsigned long long)info->life,
      td_py_from_text(info->source), (unsigned long long)info->source_life,
      td_py_from_text(*info->relay ? info->relay : NULL), PyBool_FromLong(info->offers_relay),
      PyBool_FromLong(info->is_connected), PyBool_FromLong(info->is_ready),
      PyBool_FromLong(info->is_failing), (double)info->lag_ms / 1000,
      td_py_from_text(*info->error ? info->error : NULL), (double)info->error_age_ms / 1000);
}

static PyObject *from_followers(const td_follower_info *const *infos, size_t count) {
  return td_py_from_array((const void *)infos, count, sizeof(void *), from_follower);
}

static PyObject *from_prefix(const void *prefix) {
  return td_py_from_text(*(const char *const *)prefix);
}

static PyObject *from_prefixes(const char *const *prefixes, size_t count) {
  return td_py_from_array((const void *)prefixes, count, sizeof(char *), from_prefix);
}

static PyObject *from_status(const td_daemon_status *status) {
  return Py_BuildValue(
      "NdKKKKNNKKNNNNNKK", td_py_from_text(status->version), (double)status->uptime_ms / 1000,
      (unsigned long long)status->connections, (unsigned long long)status->connection_limit,
      (unsigned long long)status->memory_used, (unsigned long long)status->memory_limit,
      PyBool_FromLong(status->may_write),
      td_py_from_array(status->ops, status->op_count, sizeof *status->ops, from_total),
      (unsigned long long)status->bytes_saved, (unsigned long long)status->life,
      from_followers(status->sources, status->source_count),
      from_followers(status->followers, status->follower_count), td_py_from_text(status->principal),
      from_prefixes(status->read_prefixes, status->read_prefix_count),
      from_prefixes(status->write_prefixes, status->write_prefix_count),
      (unsigned long long)status->quota, (unsigned long long)status->quota_used);
}

static PyObject *get_status(PyObject *module, PyObject *capsule) {
  (void)module;
  td_py_connection *self;
  td_daemon_status *status = NULL;
  bool ok = td_py_to_connection(capsule, &self) &&
            TD_PY_CALL(self, td_client_status(self->client, &status, &self->error));
  PyObject *result = ok ? from_status(status) : NULL;
  td_daemon_status_free(status);
  return result;
}

static PyObject *await_followers(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  const char *name;
  unsigned long long version;
  unsigned count;
  long long wait_ms;
  bool ok = PyArg_ParseTuple(args, "O&sKIL:await_followers", td_py_to_connection, &self, &name,
                             &version, &count, &wait_ms) &&
            TD_PY_CALL(self, td_client_await_followers(self->client, name, version, count, wait_ms,
                                                       &self->error));
  return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *copy_bundle(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  td_copy copy = {.struct_size = sizeof copy};
  int is_move;
  if (!PyArg_ParseTuple(args, "O&szzp:copy", td_py_to_connection, &self, &copy.name, &copy.new_name,
                        &copy.device, &is_move))
    return NULL;
  copy.is_move = is_move;
  uint64_t version;
  bool ok = TD_PY_CALL(self, td_client_copy(self->client, &copy, &version, &self->error));
  return ok ? PyLong_FromUnsignedLongLong(version) : NULL;
}

static PyObject *roll_back(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  const char *name;
  unsigned long long kept;
  uint64_t version;
  bool ok = PyArg_ParseTuple(args, "O&sK:rollback", td_py_to_connection, &self, &name, &kept) &&
            TD_PY_CALL(self, td_client_rollback(self->client, name, kept, &version, &self->error));
  return ok ? PyLong_FromUnsignedLongLong(version) : NULL;
}

static PyObject *act_on_name(PyObject *args,
                             td_code act(td_client *client, const char *name, td_error *error)) {
  td_py_connection *self;
  const char *name;
  bool ok = PyArg_ParseTuple(args, "O&s", td_py_to_connection, &self, &name) &&
            TD_PY_CALL(self, act(self->client, name, &self->error));
  return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *remove_bundle(PyObject *module, PyObject *args) {
  (void)module;
  return act_on_name(args, td_client_remove);
}

static PyObject *verify_bundle(PyObject *module, PyObject *args) {
  (void)module;
  return act_on_name(args, td_client_verify);
}

static PyObject *remove_function(PyObject *module, PyObject *args) {
  (void)module;
  return act_on_name(args, td_client_remove_function);
}

const PyMethodDef td_py_catalog_methods[] = {
    {"list_bundles", list_bundles, METH_VARARGS, NULL},
    {"history", list_history, METH_VARARGS, NULL},
    {"list_devices", list_devices, METH_VARARGS, NULL},
    {"status", get_status, METH_O, NULL},
    {"await_followers", await_followers, METH_VARARGS, NULL},
    {"copy", copy_bundle, METH_VARARGS, NULL},
    {"rollback", roll_back, METH_VARARGS, NULL},
    {"remove", remove_bundle, METH_VARARGS, NULL},
    {"verify", verify_bundle, METH_VARARGS, NULL},
    {"remove_function", remove_function, METH_VARARGS, NULL},
    {0},
};
