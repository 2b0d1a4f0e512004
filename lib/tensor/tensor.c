#include "tensor/tensor.h"

#include <stdatomic.h>
#include <string.h>

#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "tensor/content.h"

// What a tensor holds after its dims.
enum holding {
  NOTHING,
  OWNER,    // The tensor is an alias, and holds the tensor that owns its data.
  REFERENT, // The tensor is deferred, or is a resource, whose referent may be NULL.
};

// td_tensor_pin moves a tensor one step along these states.
enum pinning { UNREAD, READ_ONCE, PINNED };

struct td_tensor {
  atomic_uint references;
  uint8_t dtype;
  uint8_t holding;
  uint8_t rank;
  atomic_uchar pinning;
  td_allocator *allocator;
  void *data;
  uint64_t size;
  int64_t dims[];
};

static size_t struct_size(size_t rank, enum holding holding) {
  return sizeof(td_tensor) + rank * sizeof(int64_t) + (holding == NOTHING ? 0 : sizeof(void *));
}

static td_referent **referent_of(const td_tensor *tensor) {
  return (td_referent **)(tensor->dims + tensor->rank);
}

static td_tensor **owner_of(const td_tensor *alias) {
  return (td_tensor **)(alias->dims + alias->rank);
}

static td_tensor *create_bare(td_allocator *allocator, const td_view *layout, void *data,
                              enum holding holding, td_error *error) {
  td_tensor *tensor = td_allocate(allocator, struct_size(layout->rank, holding), error);
  if (!tensor) return NULL;
  *tensor = (td_tensor){.references = 1,
                        .dtype = (uint8_t)layout->dtype,
                        .holding = (uint8_t)holding,
                        .rank = (uint8_t)layout->rank,
                        .allocator = allocator,
                        .data = data,
                        .size = layout->size};
  for (size_t i = 0; i < layout->rank; i++)
    tensor->dims[i] = layout->dims[i];
  if (holding == REFERENT) *referent_of(tensor) = NULL;
  return tensor;
}

// Returns how many bytes are left empty before the data. AMD's CPUs copy three times as slowly to
// an address that is 1 to 31 bytes further into its page than the source is. A reader's buffer from
// malloc starts 16 bytes into a page, so data that may be lent to a socket starts far from that
// offset.
static uint64_t margin_of(uint64_t size) {
  return size >= TD_HUGE_PAGE_SIZE ? 2048 : 0;
}

static uint64_t block_size(uint64_t size) {
  return td_round_up(td_add(margin_of(size), size), TD_ALIGNMENT);
}

void *td_data_allocate(td_allocator *allocator, uint64_t size, td_error *error) {
  char *block = td_allocate(allocator, block_size(size), error);
  return block ? block + margin_of(size) : NULL;
}

void td_data_deallocate(td_allocator *allocator, void *data, uint64_t size) {
  if (data) td_deallocate(allocator, (char *)data - margin_of(size), block_size(size));
}

td_code td_tensor_adopt(td_allocator *allocator, const td_view *layout, void *data,
                        td_tensor **out_tensor, td_error *error) {
  *out_tensor = create_bare(allocator, layout, data,
                            layout->dtype == TD_RESOURCE ? REFERENT : NOTHING, error);
  if (*out_tensor) return TD_OK;
  td_data_deallocate(allocator, data, layout->size);
  return TD_RESOURCE_EXHAUSTED;
}

td_code td_tensor_reshape(td_tensor *tensor, size_t rank, const int64_t *dims,
                          td_tensor **out_tensor, td_error *error) {
  td_view layout = {.dtype = tensor->dtype, .rank = rank, .dims = dims, .size = tensor->size};
  *out_tensor = create_bare(tensor->allocator, &layout, tensor->data, OWNER, error);
  if (!*out_tensor) return TD_RESOURCE_EXHAUSTED;
  *owner_of(*out_tensor) = td_tensor_retain(tensor->holding == OWNER ? *owner_of(tensor) : tensor);
  return TD_OK;
}

bool td_tensor_is_held_only(const td_tensor *tensor, unsigned references) {
  const td_tensor *owner = tensor->holding == OWNER ? *owner_of(tensor) : tensor;
  return tensor->references == references && (owner == tensor || owner->references == 1) &&
         owner->pinning != PINNED;
}

bool td_tensor_is_shared(const td_tensor *tensor) {
  return tensor->references > 1;
}

static size_t size_of(const td_tensor *tensor) {
  return struct_size(tensor->rank, tensor->holding);
}

uint64_t td_tensor_footprint(const td_tensor *tensor) {
  uint64_t room = td_pool_footprint(size_of(tensor));
  if (tensor->holding == OWNER) room += td_pool_footprint(size_of(*owner_of(tensor)));
  return room + (tensor->data ? td_pool_footprint(block_size(tensor->size)) : 0);
}

uint64_t td_tensor_share(const td_tensor *tensor, size_t holders) {
  unsigned references = tensor->references;
  if (references > holders || (tensor->holding == OWNER && td_tensor_is_shared(*owner_of(tensor))))
    return 0;
  return td_tensor_footprint(tensor) / references;
}

// Only small blocks move, and those have no margin.
static td_tensor *move_with_data(td_tensor *tensor) {
  if (tensor->holding == NOTHING)
    tensor->data = td_pool_move(tensor->allocator, tensor->data, block_size(tensor->size));
  return td_pool_move(tensor->allocator, tensor, size_of(tensor));
}

td_tensor *td_tensor_move(td_tensor *tensor) {
  if (tensor->holding == OWNER && !td_tensor_is_shared(*owner_of(tensor))) {
    *owner_of(tensor) = move_with_data(*owner_of(tensor));
    tensor->data = (*owner_of(tensor))->data;
  }
  return move_with_data(tensor);
}

td_tensor *td_tensor_copy_out(const td_tensor *tensor, td_allocator *allocator) {
  td_allocator *own = tensor->allocator;
  uint64_t size = tensor->data ? block_size(tensor->size) : 0;
  if (tensor->holding == REFERENT || size > TD_LARGEST_SMALL_SIZE ||
      !(td_pool_wants_moved(own, tensor, size_of(tensor)) ||
        (tensor->holding == NOTHING && td_pool_wants_moved(own, tensor->data, size))))
    return NULL;
  void *data = size ? td_data_allocate(allocator, tensor->size, NULL) : NULL;
  if (size && !data) return NULL;
  if (data) memcpy(data, tensor->data, tensor->size);
  td_view layout = td_tensor_view(tensor);
  td_tensor *copy;
  return td_tensor_adopt(allocator, &layout, data, &copy, NULL) ? NULL : copy;
}

// Returns how much of the data, from its start, is in huge pages that hold nothing else.
static uint64_t lendable_size(const td_tensor *tensor) {
  uint64_t margin = margin_of(tensor->size);
  if (margin == 0 || !td_is_pool_allocator(tensor->allocator) ||
      (uintptr_t)tensor->data % TD_HUGE_PAGE_SIZE != margin)
    return 0;
  return ((margin + tensor->size) & ~(uint64_t)(TD_HUGE_PAGE_SIZE - 1)) - margin;
}

uint64_t td_tensor_pin(td_tensor *tensor) {
  td_tensor *owner = tensor->holding == OWNER ? *owner_of(tensor) : tensor;
  if (lendable_size(owner) == 0 ||
      atomic_compare_exchange_strong(&owner->pinning, &(unsigned char){UNREAD}, READ_ONCE))
    return 0;
  owner->pinning = PINNED;
  return lendable_size(owner);
}

static void free_data(const td_tensor *tensor) {
  if (tensor->pinning == PINNED)
    td_pool_discard(tensor->allocator, (char *)tensor->data - margin_of(tensor->size),
                    block_size(tensor->size));
  else
    td_data_deallocate(tensor->allocator, tensor->data, tensor->size);
}

td_code td_tensor_defer(td_allocator *allocator, const td_view *layout, td_referent *recipe,
                        td_tensor **out_tensor, td_error *error) {
  *out_tensor = create_bare(allocator, layout, NULL, REFERENT, error);
  if (!*out_tensor) {
    recipe->release(recipe);
    return TD_RESOURCE_EXHAUSTED;
  }
  *referent_of(*out_tensor) = recipe;
  return TD_OK;
}

bool td_tensor_is_deferred(const td_tensor *tensor) {
  return !tensor->data && tensor->size > 0;
}

void td_tensor_set_referent(td_tensor *resource, td_referent *referent) {
  *referent_of(resource) = referent;
}

td_referent *td_tensor_referent(const td_tensor *tensor) {
  return tensor->holding == REFERENT ? *referent_of(tensor) : NULL;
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
    td_tensor *owner = tensor->holding == OWNER ? *owner_of(tensor) : NULL;
    td_referent *referent = td_tensor_referent(tensor);
    if (referent) referent->release(referent);
    if (!owner) free_data(tensor);
    td_deallocate(tensor->allocator, tensor, size_of(tensor));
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
