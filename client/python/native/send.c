// Sending: one bundle at a time, by a publisher, many in flight, to a queue, in place, or in parts
// into a draft.
#include "client/python/native/binding.h"

#define PUBLISHER_NAME "tensord.publisher"
#define RESERVATION_NAME "tensord.reservation"

struct sending {
  td_py_connection *connection;
  td_send send;
  td_arena arena;
  td_py_views tensors;
};

static bool read_tensors(struct sending *self, PyObject *tuple) {
  if (!td_py_views_read(&self->tensors, tuple)) return false;
  self->send.tensors = self->tensors.items;
  self->send.count = self->tensors.count;
  return true;
}

// Reads the settings of a new version, which are a `Send` tuple.
static bool read_settings(struct sending *self, PyObject *settings) {
  td_send *send = &self->send;
  enum { DEVICE, METADATA, IF_ABSENT, IF_VERSION, TTL_MS, KEEP, EVICTABLE, COUNT };
  PyObject *items[COUNT];
  if (!td_py_unpack(settings, COUNT, items)) return false;
  send->metadata = td_py_to_pairs(&self->arena, items[METADATA], &send->metadata_count);
  return send->metadata && td_py_to_optional_text(items[DEVICE], &send->device) &&
         td_py_to_bool(items[IF_ABSENT], &send->if_absent) &&
         td_py_to_unsigned(items[IF_VERSION], &send->if_version) &&
         td_py_to_unsigned(items[TTL_MS], &send->ttl_ms) &&
         td_py_to_unsigned(items[KEEP], &send->keep) &&
         td_py_to_bool(items[EVICTABLE], &send->evictable);
}

static bool sending_init(struct sending *self, PyObject *args) {
  *self = (struct sending){.send.struct_size = sizeof self->send};
  enum { CONNECTION, NAME, TENSORS, SETTINGS, COUNT };
  PyObject *items[COUNT];
  return td_py_unpack(args, COUNT, items) &&
         td_py_to_connection(items[CONNECTION], &self->connection) &&
         td_py_to_text(items[NAME], &self->send.name) && read_settings(self, items[SETTINGS]) &&
         read_tensors(self, items[TENSORS]);
}

static void sending_fini(struct sending *self) {
  td_py_views_fini(&self->tensors);
  td_arena_fini(&self->arena);
}

static PyObject *send_version(PyObject *args, bool is_update) {
  struct sending self;
  uint64_t version;
  bool ok = sending_init(&self, args);
  self.send.is_update = is_update;
  ok = ok && TD_PY_TRANSFER(self.connection, td_client_send(self.connection->client, &self.send,
                                                            &version, &self.connection->error));
  sending_fini(&self);
  return ok ? PyLong_FromUnsignedLongLong(version) : NULL;
}

static PyObject *send_bundle(PyObject *module, PyObject *args) {
  (void)module;
  return send_version(args, false);
}

static PyObject *update_bundle(PyObject *module, PyObject *args) {
  (void)module;
  return send_version(args, true);
}

// While a publisher sends, its capsule has a context. It can then be dropped only in a forked
// child, where its thread is gone and its copy may be half changed, so that copy is not freed.
static void destroy_publisher(PyObject *capsule) {
  if (PyCapsule_GetContext(capsule)) return;
  td_publisher_destroy(PyCapsule_GetPointer(capsule, PUBLISHER_NAME));
}

static PyObject *create_publisher(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  td_publisher *publisher;
  td_error error;
  td_code code = td_publisher_create(&publisher, &error);
  if (code) return td_py_raise(code, &error);
  PyObject *capsule = PyCapsule_New(publisher, PUBLISHER_NAME, destroy_publisher);
  if (!capsule) td_publisher_destroy(publisher);
  return capsule;
}

static bool publish_with(struct sending *self, PyObject *capsule, uint64_t *out_version) {
  td_publisher *publisher = PyCapsule_GetPointer(capsule, PUBLISHER_NAME);
  if (!publisher) return false;
  if (PyCapsule_GetContext(capsule))
    return PyErr_Format(PyExc_RuntimeError, "the publisher is in another send on this thread");
  td_py_connection *connection = self->connection;
  PyCapsule_SetContext(capsule, connection);
  bool ok = TD_PY_TRANSFER(connection, td_client_publish(connection->client, publisher, &self->send,
                                                         out_version, &connection->error));
  PyCapsule_SetContext(capsule, NULL);
  return ok;
}

static PyObject *publish(PyObject *module, PyObject *args) {
  (void)module;
  struct sending self = {.send.struct_size = sizeof self.send};
  PyObject *publisher, *tensors, *settings;
  uint64_t version = 0;
  bool ok = PyArg_ParseTuple(args, "O&OsO!O:publish", td_py_to_connection, &self.connection,
                             &publisher, &self.send.name, &PyTuple_Type, &tensors, &settings) &&
            read_settings(&self, settings) && read_tensors(&self, tensors) &&
            publish_with(&self, publisher, &version);
  sending_fini(&self);
  return ok ? PyLong_FromUnsignedLongLong(version) : NULL;
}

static PyObject *post(PyObject *module, PyObject *args) {
  (void)module;
  struct sending self;
  bool ok = sending_init(&self, args) &&
            TD_PY_TRANSFER(self.connection, td_client_post(self.connection->client, &self.send,
                                                           &self.connection->error));
  sending_fini(&self);
  return ok ? Py_NewRef(Py_None) : NULL;
}

// Each item is a pair of its tensors and its `Send` tuple. The caller finishes `inout_count` of the
// sendings, even if this fails.
static bool read_items(PyObject *items, const char *name, struct sending *sendings, td_send *sends,
                       size_t *inout_count) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(items); i++) {
    struct sending *self = &sendings[(*inout_count)++];
    *self = (struct sending){.send = {.struct_size = sizeof self->send, .name = name}};
    PyObject *pair[2];
    if (!td_py_unpack(PyTuple_GetItem(items, i), 2, pair) || !read_settings(self, pair[1]) ||
        !read_tensors(self, pair[0]))
      return false;
    sends[i] = self->send;
  }
  return true;
}

static PyObject *push(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  const char *name;
  PyObject *items;
  unsigned long long max_length, max_size;
  long long wait_ms;
  int drops_oldest;
  Py_buffer ids;
  if (!PyArg_ParseTuple(args, "O&sO!(KKLp)w*:push", td_py_to_connection, &self, &name,
                        &PyTuple_Type, &items, &max_length, &max_size, &wait_ms, &drops_oldest,
                        &ids))
    return NULL;
  td_push terms = {max_length, max_size, wait_ms, .drops_oldest = drops_oldest};
  td_arena arena = {0};
  size_t count = (size_t)PyTuple_Size(items), read_count = 0;
  struct sending *sendings = td_py_allocate(&arena, count, sizeof *sendings);
  td_send *sends = sendings ? td_py_allocate(&arena, count, sizeof *sends) : NULL;
  bool ok = sends && ((size_t)ids.len == count * sizeof(uint64_t) ||
                      PyErr_Format(PyExc_ValueError, "each item needs the room for one id"));
  ok = ok && read_items(items, name, sendings, sends, &read_count) &&
       TD_PY_TRANSFER(self,
                      td_client_push(self->client, &terms, sends, count, ids.buf, &self->error));
  for (size_t i = 0; i < read_count; i++)
    sending_fini(&sendings[i]);
  td_arena_fini(&arena);
  PyBuffer_Release(&ids);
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

static bool read_manifest(struct sending *self, PyObject *tuple) {
  size_t count = (size_t)PyTuple_Size(tuple);
  td_view *views = td_py_allocate(&self->arena, count, sizeof *views);
  self->send.tensors = views;
  self->send.count = count;
  for (size_t i = 0; views && i < count; i++) {
    const char *name;
    int dtype;
    PyObject *shape;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, (Py_ssize_t)i), "ziOn:open_draft", &name, &dtype,
                          &shape, &size))
      return false;
    views[i] = (td_view){name, (td_dtype)dtype, .size = (size_t)size};
    views[i].dims = td_py_to_dims(&self->arena, shape, &views[i].rank);
    if (!views[i].dims) return false;
  }
  return views;
}

static PyObject *open_draft(PyObject *module, PyObject *args) {
  (void)module;
  struct sending self = {.send.struct_size = sizeof self.send};
  unsigned long long id = 0, lease_ms = 0;
  PyObject *manifest, *settings;
  bool ok =
      PyArg_ParseTuple(args, "O&KsO!OK:open_draft", td_py_to_connection, &self.connection, &id,
                       &self.send.name, &PyTuple_Type, &manifest, &settings, &lease_ms) &&
      read_settings(&self, settings) && read_manifest(&self, manifest);
  self.send.draft = id;
  self.send.lease_ms = lease_ms;
  ok = ok &&
       TD_PY_CALL(self.connection, td_client_open_draft(self.connection->client, &self.send,
                                                        &(uint64_t){0}, &self.connection->error));
  sending_fini(&self);
  return ok ? Py_NewRef(Py_None) : NULL;
}

// A reservation borrows its send, which points into the arguments that it was made with.
struct reserving {
  struct sending sending;
  PyObject *args;
  td_reservation *reservation;
};

static void destroy_reserving(PyObject *capsule) {
  struct reserving *self = PyCapsule_GetPointer(capsule, RESERVATION_NAME);
  td_reservation_free(self->reservation);
  sending_fini(&self->sending);
  Py_DECREF(self->args);
  PyMem_Free(self);
}

static PyObject *from_address(const void *view) {
  return PyLong_FromVoidPtr((void *)((const td_view *)view)->data);
}

static PyObject *fill_reserving(struct reserving *self, PyObject *capsule) {
  struct sending *sending = &self->sending;
  td_send *send = &sending->send;
  PyObject *manifest, *settings;
  if (!PyArg_ParseTuple(self->args, "O&sO!O:reserve", td_py_to_connection, &sending->connection,
                        &send->name, &PyTuple_Type, &manifest, &settings) ||
      !read_settings(sending, settings) || !read_manifest(sending, manifest) ||
      !TD_PY_CALL(sending->connection,
                  td_client_reserve(sending->connection->client, send, &self->reservation,
                                    &sending->connection->error)))
    return NULL;
  for (size_t i = 0; i < send->count; i++)
    ((td_view *)send->tensors)[i].data = td_reservation_data(self->reservation, i);
  return Py_BuildValue("ONN", capsule,
                       td_py_from_array(send->tensors, send->count, sizeof(td_view), from_address),
                       PyBool_FromLong(td_reservation_is_in_place(self->reservation)));
}

static PyObject *reserve(PyObject *module, PyObject *args) {
  (void)module;
  struct reserving *self = PyMem_Malloc(sizeof *self);
  PyObject *capsule = self ? PyCapsule_New(self, RESERVATION_NAME, destroy_reserving) : NULL;
  if (!capsule) {
    PyMem_Free(self);
    return PyErr_NoMemory();
  }
  *self = (struct reserving){.sending.send.struct_size = sizeof(td_send), .args = Py_NewRef(args)};
  PyObject *result = fill_reserving(self, capsule);
  Py_DECREF(capsule);
  return result;
}

static td_code cancel(td_client *client, td_reservation *reservation) {
  td_client_cancel_reservation(client, reservation);
  return TD_OK;
}

static PyObject *end_reservation(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  PyObject *capsule;
  int commits;
  if (!PyArg_ParseTuple(args, "O&Op", td_py_to_connection, &self, &capsule, &commits)) return NULL;
  const struct reserving *reserving = PyCapsule_GetPointer(capsule, RESERVATION_NAME);
  if (!reserving) return NULL;
  uint64_t version = 0;
  bool ok = commits ? TD_PY_TRANSFER(self, td_client_commit(self->client, reserving->reservation,
                                                            &version, &self->error))
                    : TD_PY_CALL(self, cancel(self->client, reserving->reservation));
  return ok ? PyLong_FromUnsignedLongLong(version) : NULL;
}

static bool read_boxes(struct sending *self, PyObject *keys, PyObject *boxes) {
  size_t count;
  const char **texts = td_py_to_texts(&self->arena, keys, &count);
  if (!texts) return false;
  if (count != self->send.count) return PyErr_Format(PyExc_ValueError, "each tensor needs one key");
  self->send.boxes = td_py_to_boxes(&self->arena, texts, count, boxes);
  return self->send.boxes;
}

static PyObject *write_draft(PyObject *module, PyObject *args) {
  (void)module;
  struct sending self = {.send.struct_size = sizeof self.send};
  unsigned long long id = 0;
  PyObject *tensors, *keys, *boxes;
  bool ok = PyArg_ParseTuple(args, "O&KO!OO:write_draft", td_py_to_connection, &self.connection,
                             &id, &PyTuple_Type, &tensors, &keys, &boxes) &&
            read_tensors(&self, tensors) && read_boxes(&self, keys, boxes);
  self.send.draft = id;
  ok = ok && TD_PY_TRANSFER(self.connection, td_client_send(self.connection->client, &self.send,
                                                            NULL, &self.connection->error));
  sending_fini(&self);
  return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *wait_for_draft(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  unsigned long long id;
  long long wait_ms;
  td_draft_info info;
  bool ok = PyArg_ParseTuple(args, "O&KL", td_py_to_connection, &self, &id, &wait_ms) &&
            TD_PY_CALL(self, td_client_stat_draft(self->client, id, wait_ms, &info, &self->error));
  return ok ? PyLong_FromUnsignedLongLong(info.version) : NULL;
}

static PyObject *abort_draft(PyObject *module, PyObject *args) {
  (void)module;
  td_py_connection *self;
  unsigned long long id;
  bool ok = PyArg_ParseTuple(args, "O&K", td_py_to_connection, &self, &id) &&
            TD_PY_CALL(self, td_client_abort_draft(self->client, id, &self->error));
  return ok ? Py_NewRef(Py_None) : NULL;
}

const PyMethodDef td_py_send_methods[] = {
    {"send", send_bundle, METH_VARARGS, NULL},
    {"update", update_bundle, METH_VARARGS, NULL},
    {"create_publisher", create_publisher, METH_NOARGS, NULL},
    {"publish", publish, METH_VARARGS, NULL},
    {"post", post, METH_VARARGS, NULL},
    {"push", push, METH_VARARGS, NULL},
    {"collect", collect, METH_O, NULL},
    {"open_draft", open_draft, METH_VARARGS, NULL},
    {"reserve", reserve, METH_VARARGS, NULL},
    {"end_reservation", end_reservation, METH_VARARGS, NULL},
    {"write_draft", write_draft, METH_VARARGS, NULL},
    {"wait_for_draft", wait_for_draft, METH_VARARGS, NULL},
    {"abort_draft", abort_draft, METH_VARARGS, NULL},
    {0},
};
