#include "client/python/native/binding.h"

#include "base/numbers.h"
#include "delta/block.h"
#include "tensor/dtype.h"

// Maps the name of each dtype to its number and the size of an element.
static PyObject *dtypes(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  PyObject *table = PyDict_New();
  for (td_dtype dtype = 0; table && (int)dtype < TD_DTYPE_END; dtype++) {
    if (!td_dtype_name(dtype)) continue;
    PyObject *facts = Py_BuildValue("in", (int)dtype, (Py_ssize_t)td_dtype_size(dtype));
    if (!facts || PyDict_SetItemString(table, td_dtype_name(dtype), facts) < 0) Py_CLEAR(table);
    Py_XDECREF(facts);
  }
  return table;
}

static const PyMethodDef module_methods[] = {{"dtypes", dtypes, METH_NOARGS, NULL}, {0}};

PyMODINIT_FUNC PyInit__native(void); // NOLINT(*-reserved-identifier,cert-dcl*): CPython's name.

PyMODINIT_FUNC PyInit__native(void) {
  // CPython writes to the definition, so it cannot be const.
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tensord._native",
                                   .m_size = sizeof(td_py_state)};
  static const PyMethodDef *const tables[] = {
      module_methods,        td_py_connection_methods, td_py_send_methods,     td_py_fetch_methods,
      td_py_catalog_methods, td_py_watch_methods,      td_py_function_methods, td_py_string_methods,
      td_py_dlpack_methods,  td_py_bundle_methods,     td_py_memory_methods,   td_py_client_methods,
      td_py_queue_methods};
  PyObject *module = PyModule_Create(&definition);
  for (size_t i = 0; module && i < TD_COUNT_OF(tables); i++) {
    if (PyModule_AddFunctions(module, (PyMethodDef *)tables[i]) < 0) Py_CLEAR(module);
  }
  if (module && !td_py_add_memory_type(module)) Py_CLEAR(module);
  if (module && PyModule_AddStringConstant(module, "VERSION", TD_VERSION) < 0) Py_CLEAR(module);
  if (module &&
      PyModule_AddIntConstant(module, "LEAST_ENCODED_SIZE", TD_DELTA_LEAST_TRANSFER_SIZE) < 0)
    Py_CLEAR(module);
  return module;
}
