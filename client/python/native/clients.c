// The calls that show who uses the daemon, and what takes its room.
#include "client/python/native/binding.h"

typedef unsigned long long number;

static PyObject *from_optional_text(const char *text) {
  return td_py_from_text(*text ? text : NULL);
}

static PyObject *from_optional_number(bool is_known, uint64_t value) {
  return is_known ? PyLong_FromUnsignedLongLong(value) : Py_NewRef(Py_None);
}

static PyObject *from_pointers(const void *pointers, size_t count, td_py_describer *describe) {
  return td_py_from_array(pointers, count, sizeof(void *), describe);
}

static PyObject *from_activity(const void *entry) {
  const td_activity_info *info = *(const td_activity_info *const *)entry;
  return Py_BuildValue("NNNNKNKd", td_py_from_text(info->op), td_py_from_text(info->state),
                       from_optional_text(info->name),
                       from_optional_number(info->version, info->version), (number)info->done,
                       from_optional_number(info->size, info->size), (number)info->held,
                       (double)info->age_ms / 1000);
}

static PyObject *from_client(const void *entry) {
  const td_client_info *info = *(const td_client_info *const *)entry;
  return Py_BuildValue(
      "(KNNNNNNNNNddKKNNKK)N", (number)info->id, from_optional_text(info->address),
      from_optional_number(info->has_uid, info->uid), from_optional_number(info->pid, info->pid),
      from_optional_text(info->name), from_optional_text(info->token_name),
      from_optional_text(info->protocol), PyBool_FromLong(info->has_tls),
      PyBool_FromLong(info->is_self), PyBool_FromLong(info->is_gone), (double)info->age_ms / 1000,
      (double)info->quiet_ms / 1000, (number)info->bytes_received, (number)info->bytes_sent,
      from_optional_text(info->last_name),
      from_optional_number(info->last_version, info->last_version), (number)info->held,
      (number)info->activity_total,
      from_pointers((const void *)info->activities, info->activity_count, from_activity));
}

static PyObject *list_clients(PyObject *module, PyObject *capsule) {
  (void)module;
  td_py_connection *self;
  td_client_report *report = NULL;
  bool ok = td_py_to_connection(capsule, &self) &&
            TD_PY_CALL(self, td_client_list_clients(self->client, 0, &report, &self->error));
  PyObject *result =
      ok ? from_pointers((const void *)report->clients, report->count, from_client) : NULL;
  td_client_report_free(report);
  return result;
}

static PyObject *drop_client(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  number id;
  bool ok = PyArg_ParseTuple(args, "O&K:drop_client", td_py_to_connection, &self, &id) &&
            TD_PY_CALL(self, td_client_drop_client(self->client, id, &self->error));
  return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *from_prefix(const void *entry) {
  const td_prefix_info *info = *(const td_prefix_info *const *)entry;
  return Py_BuildValue("NKK", td_py_from_text(info->prefix), (number)info->bundle_count,
                       (number)info->size);
}

static PyObject *list_prefixes(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  const char *prefix;
  unsigned limit;
  td_prefix_report *report = NULL;
  bool ok =
      PyArg_ParseTuple(args, "O&sI:prefixes", td_py_to_connection, &self, &prefix, &limit) &&
      TD_PY_CALL(self, td_client_list_prefixes(self->client, prefix, limit, &report, &self->error));
  PyObject *result =
      ok ? from_pointers((const void *)report->largest, report->count, from_prefix) : NULL;
  td_prefix_report_free(report);
  return result;
}

const PyMethodDef td_py_client_methods[] = {
    {"clients", list_clients, METH_O, NULL},
    {"drop_client", drop_client, METH_VARARGS, NULL},
    {"prefixes", list_prefixes, METH_VARARGS, NULL},
    {0},
};
