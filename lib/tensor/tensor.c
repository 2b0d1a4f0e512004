#include "tensor/tensor.h"

#include <stdatomic.h>
#include <string.h>

#include "base/allocator.h"
#include "base/error.h"
#include "base/numbers.h"
#include "tensor/content.h"

struct td_tensor {
  atomic_uint references;
  uint8_t dtype;
  bool is_alias; // The data is that of another tensor, which it holds after its dims.
  uint16_t rank;
  td_allocator *allocator;
  void *data;
  uint64_t size;
  int64_t dims[];
};

static size_t struct_size(td_dtype dtype, size_t rank, bool is_alias) {
  bool holds_another = is_alias || dtype == TD_RESOURCE;
  return sizeof(td_tensor) + rank * sizeof(int64_t) + (holds_another ? sizeof(void *) : 0);
}

// A resource tensor has no dims, and is never an alias.
static td_referent **referent_of(const td_tensor *resource) {
  return (td_referent **)resource->dims;
}

static td_tensor **owner_of(const td_tensor *alias) {
  return (td_tensor **)(alias->dims + alias->rank);
}

static td_tensor *create_bare(td_allocator *allocator, const td_view *layout, void *data,
                              bool is_alias, td_error *error) {
  td_tensor *tensor =
      td_allocate(allocator, struct_size(layout->dtype, layout->rank, is_alias), error);
  if (!tensor) return NULL;
  *tensor = (td_tensor){.references = 1,
                        .dtype = (uint8_t)layout->dtype,
                        .is_alias = is_alias,
                        .rank = (uint16_t)layout->rank,
                        .allocator = allocator,
                        .data = data,
                        .size = layout->size};
  for (size_t i = 0; i < layout->rank; i++)
    tensor->dims[i] = layout->dims[i];
  if (layout->dtype == TD_RESOURCE) *referent_of(tensor) = NULL;
  return tensor;
}

void *td_data_allocate(td_allocator *allocator, uint64_t size, td_error *error) {
  return td_allocate(allocator, td_round_up(size, TD_ALIGNMENT), error);
}

void td_data_deallocate(td_allocator *allocator, void *data, uint64_t size) {
  td_deallocate(allocator, data, td_round_up(size, TD_ALIGNMENT));
}

td_code td_tensor_adopt(td_allocator *allocator, const td_view *layout, void *data,
                        td_tensor **out_tensor, td_error *error) {
  *out_tensor = create_bare(allocator, layout, data, false, error);
  if (*out_tensor) return TD_OK;
  td_data_deallocate(allocator, data, layout->size);
  return TD_RESOURCE_EXHAUSTED;
}

td_code td_tensor_reshape(td_tensor *tensor, size_t rank, const int64_t *dims,
                          td_tensor **out_tensor, td_error *error) {
  td_view layout = {.dtype = tensor->dtype, .rank = rank, .dims = dims, .size = tensor->size};
  *out_tensor = create_bare(tensor->allocator, &layout, tensor->data, true, error);
  if (!*out_tensor) return TD_RESOURCE_EXHAUSTED;
  *owner_of(*out_tensor) = td_tensor_retain(tensor->is_alias ? *owner_of(tensor) : tensor);
  return TD_OK;
}

bool td_tensor_is_exclusive(const td_tensor *tensor) {
  return tensor->references == 1 && (!tensor->is_alias || (*owner_of(tensor))->references == 1);
}

void td_tensor_set_referent(td_tensor *resource, td_referent *referent) {
  *referent_of(resource) = referent;
}

td_referent *td_tensor_referent(const td_tensor *resource) {
  return *referent_of(resource);
}

td_code td_tensor_create(td_allocator *allocator, const td_view *view, td_tensor **out_tensor,
                         td_error *error) {
  td_view layout = *view;
  uint64_t count;
  TD_TRY(view->data ? td_content_check_all(view, error)
                    : td_view_measure(view, &count, &layout.size, error));
  if (layout.size == 0) return td_tensor_adopt(allocator, &layout, NULL, out_tensor, error);

  void *data = td_data_allocate(allocator, layout.size, error);
  if (!data) return TD_RESOURCE_EXHAUSTED;
  if (view->data)
    memcpy(data, view->data, layout.size);
  else
    memset(data, 0, layout.size);
  return td_tensor_adopt(allocator, &layout, data, out_tensor, error);
}

td_tensor *td_tensor_retain(td_tensor *tensor) {
  if (tensor) atomic_fetch_add_explicit(&tensor->references, 1, memory_order_relaxed);
  return tensor;
}

void td_tensor_release(td_tensor *tensor) {
  while (tensor && atomic_fetch_sub(&tensor->references, 1) == 1) {
    td_tensor *owner = tensor->is_alias ? *owner_of(tensor) : NULL;
    td_referent *referent = tensor->dtype == TD_RESOURCE ? *referent_of(tensor) : NULL;
    if (referent) referent->release(referent);
    if (!owner) td_data_deallocate(tensor->allocator, tensor->data, tensor->size);
    td_deallocate(tensor->allocator, tensor,
                  struct_size(tensor->dtype, tensor->rank, tensor->is_alias));
    tensor = owner;
  }
}

td_view td_tensor_view(const td_tensor *tensor) {
  return (td_view){.dtype = tensor->dtype,
                   .rank = tensor->rank,
                   .dims = tensor->dims,
                   .data = tensor->data,
                   .size = tensor->size};
}
