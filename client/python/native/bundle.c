// A bundle that the client library has given. Python asks for only as much of it as it needs, since
// building the whole description would take longer than a small fetch does.
#include "client/python/native/binding.h"

#include <string.h>

#define CAPSULE_NAME "tensord.bundle"

enum { MOST_SEARCHED = 16 };

static void destroy_bundle(PyObject *capsule) {
  td_bundle_info_free(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

PyObject *td_py_adopt_bundle(td_bundle_info *info) {
  PyObject *capsule = PyCapsule_New(info, CAPSULE_NAME, destroy_bundle);
  if (!capsule) td_bundle_info_free(info);
  return capsule;
}

static PyObject *from_tensor(const void *entry) {
  const td_view *view = entry;
  return TD_PY_TUPLE(td_py_from_text(view->name), td_py_from_text(td_dtype_name(view->dtype)),
                     td_py_from_dims(view->dims, view->rank), PyLong_FromSize_t(view->size));
}

static PyObject *from_pair(const void *entry) {
  const td_metadata *pair = entry;
  return TD_PY_TUPLE(td_py_from_text(pair->key), td_py_from_text(pair->value));
}

PyObject *td_py_from_bundle(const void *entry) {
  const td_bundle_info *info = entry;
  return TD_PY_TUPLE(
      td_py_from_text(info->name), td_py_from_text(info->device),
      PyLong_FromUnsignedLongLong(info->version), PyLong_FromUnsignedLongLong(info->size),
      PyLong_FromSize_t(info->count),
      td_py_from_array(info->tensors, info->tensors ? info->count : 0, sizeof(td_view),
                       from_tensor),
      td_py_from_array(info->metadata, info->metadata_count, sizeof(td_metadata), from_pair),
      PyLong_FromUnsignedLongLong(info->expires), PyBool_FromLong(info->is_damaged),
      td_py_from_text(info->path), PyLong_FromUnsignedLongLong(info->keep),
      td_py_from_text(info->digest), PyBool_FromLong(info->is_evictable));
}

static PyObject *from_address(const void *view) {
  return PyLong_FromVoidPtr((void *)((const td_view *)view)->data);
}

PyObject *td_py_from_place(const td_bundle_info *info) {
  return TD_PY_TUPLE(td_py_from_text(info->device), PyLong_FromUnsignedLongLong(info->size));
}

static PyObject *place(PyObject *module, PyObject *capsule) {
  (void)module;
  const td_bundle_info *info = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  return info ? td_py_from_place(info) : NULL;
}

static PyObject *describe(PyObject *module, PyObject *capsule) {
  (void)module;
  const td_bundle_info *info = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
  if (!info) return NULL;
  return TD_PY_TUPLE(td_py_from_bundle(info),
                     td_py_from_array(info->tensors, info->count, sizeof(td_view), from_address));
}

// Only a tensor without a name has its index for a key.
static const td_view *search(const td_bundle_info *info, PyObject *key) {
  if (PyLong_CheckExact(key)) {
    size_t index = PyLong_AsSize_t(key);
    return index < info->count && !*info->tensors[index].name ? &info->tensors[index] : NULL;
  }
  const char *name;
  if (info->count > MOST_SEARCHED || !PyUnicode_CheckExact(key) || !td_py_to_text(key, &name) ||
      !*name)
    return NULL;
  for (size_t i = 0; i < info->count; i++) {
    if (strcmp(info->tensors[i].name, name) == 0) return &info->tensors[i];
  }
  return NULL;
}

static PyObject *find_tensor(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  if (count != 2) return PyErr_Format(PyExc_TypeError, "a bundle and a key are needed");
  const td_bundle_info *info = PyCapsule_GetPointer(args[0], CAPSULE_NAME);
  if (!info) return NULL;
  const td_view *view = search(info, args[1]);
  if (!view) {
    PyErr_Clear(); // A key that C cannot hold is merely not found.
    return Py_NewRef(Py_None);
  }
  return TD_PY_TUPLE(PyLong_FromLong(view->dtype), td_py_from_dims(view->dims, view->rank),
                     td_py_memory(module, args[0], (void *)view->data, view->size));
}

const PyMethodDef td_py_bundle_methods[] = {
    {"place", place, METH_O, NULL},
    {"describe", describe, METH_O, NULL},
    {"find_tensor", (PyCFunction)(void (*)(void))find_tensor, METH_FASTCALL, NULL},
    {0},
};
