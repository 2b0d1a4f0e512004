#include "service/eager/context.h"

#include <inttypes.h>

#include "base/allocator.h"
#include "base/error.h"
#include "base/text.h"

struct td_handle {
  RB_ENTRY(td_handle) link;
  struct td_handle *next; // While it is not in the tree.
  int64_t op_id;
  int32_t output;
  td_tensor *tensor;
  td_device *device;
};

static int compare(const struct td_handle *a, const struct td_handle *b) {
  if (a->op_id != b->op_id) return a->op_id < b->op_id ? -1 : 1;
  return (a->output > b->output) - (a->output < b->output);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_handles, td_handle, link, compare, __attribute__((unused)) static)

td_code td_context_create(td_allocator *allocator, td_context_usage *usage, uint64_t id,
                          const td_task_name *task, td_context **out_context, td_error *error) {
  td_context *context = *out_context = td_allocate(allocator, sizeof *context, error);
  if (!context) return TD_RESOURCE_EXHAUSTED;
  *context = (td_context){.references = 1,
                          .allocator = allocator,
                          .usage = usage,
                          .id = id,
                          .task = *task,
                          .lock = PTHREAD_MUTEX_INITIALIZER};
  return TD_OK;
}

void td_context_release(td_context *context) {
  if (context && --context->references == 0)
    td_deallocate(context->allocator, context, sizeof *context);
}

td_code td_context_fail_unknown(uint64_t id, td_error *error) {
  return td_fail(error, TD_ABORTED,
                 "there is no context %" PRIu64 ": it was closed or has expired, or the daemon has "
                 "restarted; connect again",
                 id);
}

size_t td_context_device_count(td_store *store) {
  size_t count = 0;
  while (td_store_device(store, count) && td_device_is_host(td_store_device(store, count)))
    count++;
  return count;
}

td_code td_context_find_device(const td_context *context, td_store *store, const char *name,
                               td_device **out_device, td_error *error) {
  size_t count = td_context_device_count(store);
  td_device_spec wanted;
  bool is_name = td_device_spec_parse(name, &wanted);
  for (size_t i = 0; is_name && i < count; i++) {
    *out_device = td_store_device(store, i);
    td_device_spec spec = (*out_device)->spec;
    spec.job = (td_word){context->task.job, strlen(context->task.job)};
    spec.task = context->task.index;
    if (td_device_spec_matches(&wanted, &spec)) return TD_OK;
  }
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "unknown device %s; in this context, /job:%s/replica:0/task:%" PRId64
                 " has the CPUs up to CPU:%zu",
                 td_quote(name).text, context->task.job, context->task.index, count - 1);
}

static void free_handles(td_context *context, struct td_handle *first) {
  for (struct td_handle *handle = first, *next; handle; handle = next) {
    next = handle->next;
    context->usage->handles--;
    context->usage->bytes -= td_tensor_view(handle->tensor).size;
    td_tensor_release(handle->tensor);
    td_deallocate(context->allocator, handle, sizeof *handle);
  }
}

static void push(struct td_handle **list, struct td_handle *handle) {
  handle->next = *list;
  *list = handle;
}

// Returns those that were not wanted.
static struct td_handle *insert_all(td_context *context, struct td_handle *first) {
  struct td_handle *unwanted = NULL;
  for (struct td_handle *handle = first, *next; handle; handle = next) {
    next = handle->next;
    handle->next = NULL;
    if (RB_INSERT(td_handles, &context->handles, handle)) push(&unwanted, handle);
  }
  return unwanted;
}

td_code td_context_put(td_context *context, int64_t op_id, td_tensor *const *tensors, size_t count,
                       td_device *device, td_error *error) {
  struct td_handle *made = NULL;
  for (size_t i = 0; i < count; i++) {
    struct td_handle *handle = td_allocate(context->allocator, sizeof *handle, error);
    if (!handle) {
      free_handles(context, made);
      return TD_RESOURCE_EXHAUSTED;
    }
    *handle = (struct td_handle){.op_id = op_id,
                                 .output = (int32_t)i,
                                 .tensor = td_tensor_retain(tensors[i]),
                                 .device = device};
    context->usage->handles++;
    context->usage->bytes += td_tensor_view(tensors[i]).size;
    push(&made, handle);
  }
  pthread_mutex_lock(&context->lock);
  bool is_closed = context->is_closed;
  if (!is_closed) made = insert_all(context, made);
  pthread_mutex_unlock(&context->lock);
  free_handles(context, made);
  return is_closed ? td_context_fail_unknown(context->id, error) : TD_OK;
}

void td_context_drop(td_context *context, int64_t op_id, int32_t output) {
  struct td_handle key = {.op_id = op_id, .output = output};
  pthread_mutex_lock(&context->lock);
  struct td_handle *handle = RB_FIND(td_handles, &context->handles, &key);
  if (handle) RB_REMOVE(td_handles, &context->handles, handle);
  pthread_mutex_unlock(&context->lock);
  free_handles(context, handle);
}

void td_context_close(td_context *context) {
  pthread_mutex_lock(&context->lock);
  context->is_closed = true;
  struct td_handles handles = context->handles;
  RB_INIT(&context->handles);
  pthread_mutex_unlock(&context->lock);
  struct td_handle *all = NULL;
  for (struct td_handle *at = RB_MIN(td_handles, &handles); at;
       at = RB_NEXT(td_handles, &handles, at))
    push(&all, at);
  free_handles(context, all);
}
