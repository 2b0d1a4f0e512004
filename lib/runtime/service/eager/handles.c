#include "runtime/service/eager/handles.h"

#include "base/assert.h"
#include "base/memory/allocator.h"

struct td_handle {
  RB_ENTRY(td_handle) link;
  struct td_handle *next; // Links handles that are not in the tree.
  td_handle_id id;
  td_tensor *tensor; // NULL for a packed handle.
};

static int compare(const struct td_handle *a, const struct td_handle *b) {
  if (a->id.op_id != b->id.op_id) return a->id.op_id < b->id.op_id ? -1 : 1;
  return (a->id.output > b->id.output) - (a->id.output < b->id.output);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_handle_tree, td_handle, link, compare, __attribute__((unused)) static)

void td_handles_init(td_handles *handles, td_allocator *allocator, td_context_usage *usage) {
  *handles = (td_handles){allocator, usage, .lock = PTHREAD_MUTEX_INITIALIZER};
}

static uint64_t size_of(const struct td_handle *handle) {
  return handle->tensor ? td_tensor_view(handle->tensor).size : 0;
}

static void free_all(td_handles *handles, struct td_handle *first) {
  for (struct td_handle *handle = first, *next; handle; handle = next) {
    next = handle->next;
    handles->usage->handles--;
    handles->usage->bytes -= size_of(handle);
    td_tensor_release(handle->tensor);
    td_deallocate(handles->allocator, handle, sizeof *handle);
  }
}

static void push(struct td_handle **list, struct td_handle *handle) {
  handle->next = *list;
  *list = handle;
}

// Inserts a list of handles, and returns the list of those whose ids were already taken.
static struct td_handle *insert_all(td_handles *handles, struct td_handle *first) {
  TD_ASSERT(td_is_locked(&handles->lock));
  struct td_handle *unwanted = NULL;
  for (struct td_handle *handle = first, *next; handle; handle = next) {
    next = handle->next;
    handle->next = NULL;
    if (RB_INSERT(td_handle_tree, &handles->tree, handle)) push(&unwanted, handle);
  }
  return unwanted;
}

td_code td_handles_put(td_handles *handles, const td_outputs *outputs, td_error *error) {
  struct td_handle *made = NULL;
  for (size_t i = 0; i < outputs->count; i++) {
    struct td_handle *handle = td_allocate(handles->allocator, sizeof *handle, error);
    if (!handle) {
      free_all(handles, made);
      return TD_RESOURCE_EXHAUSTED;
    }
    *handle = (struct td_handle){
        .id = {outputs->op_id, outputs->numbers ? outputs->numbers[i] : (int32_t)i},
        .tensor = td_tensor_retain(outputs->tensors[i])};
    handles->usage->handles++;
    handles->usage->bytes += size_of(handle);
    push(&made, handle);
  }
  pthread_mutex_lock(&handles->lock);
  if (!handles->is_closed) made = insert_all(handles, made);
  pthread_mutex_unlock(&handles->lock);
  free_all(handles, made);
  return TD_OK;
}

td_tensor *td_handles_find(td_handles *handles, td_handle_id id) {
  pthread_mutex_lock(&handles->lock);
  const struct td_handle *handle =
      RB_FIND(td_handle_tree, &handles->tree, &(struct td_handle){.id = id});
  td_tensor *tensor = handle ? td_tensor_retain(handle->tensor) : NULL;
  pthread_mutex_unlock(&handles->lock);
  return tensor;
}

bool td_handles_has(td_handles *handles, td_handle_id id) {
  pthread_mutex_lock(&handles->lock);
  bool exists = RB_FIND(td_handle_tree, &handles->tree, &(struct td_handle){.id = id});
  pthread_mutex_unlock(&handles->lock);
  return exists;
}

void td_handles_drop(td_handles *handles, td_handle_id id) {
  pthread_mutex_lock(&handles->lock);
  struct td_handle *handle = RB_FIND(td_handle_tree, &handles->tree, &(struct td_handle){.id = id});
  if (handle) RB_REMOVE(td_handle_tree, &handles->tree, handle);
  pthread_mutex_unlock(&handles->lock);
  free_all(handles, handle);
}

void td_handles_close(td_handles *handles) {
  pthread_mutex_lock(&handles->lock);
  handles->is_closed = true;
  struct td_handle_tree tree = handles->tree;
  RB_INIT(&handles->tree);
  pthread_mutex_unlock(&handles->lock);
  struct td_handle *all = NULL;
  for (struct td_handle *at = RB_MIN(td_handle_tree, &tree); at;
       at = RB_NEXT(td_handle_tree, &tree, at))
    push(&all, at);
  free_all(handles, all);
}
