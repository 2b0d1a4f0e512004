// Making a tensor out of memory that is already filled.
#ifndef TD_TENSOR_TENSOR_H
#define TD_TENSOR_TENSOR_H

#include "tensor/dtype.h"
#include "tensord/tensor.h"

// td_data_allocate returns uninitialised, aligned room for a tensor's data. td_data_deallocate
// accepts NULL.
void *td_data_allocate(td_allocator *allocator, uint64_t size, td_error *error);
void td_data_deallocate(td_allocator *allocator, void *data, uint64_t size);

// Creates a tensor laid out as `layout`, which the caller has checked. Takes over `data`, even on
// failure. `data` is NULL, or comes from td_data_allocate with `layout->size`.
TD_MUST_USE td_code td_tensor_adopt(td_allocator *allocator, const td_view *layout, void *data,
                                    td_tensor **out_tensor, td_error *error);

// Creates a tensor that shows the data of `tensor` under another shape, which the caller has
// checked. Nothing is copied.
TD_MUST_USE td_code td_tensor_reshape(td_tensor *tensor, size_t rank, const int64_t *dims,
                                      td_tensor **out_tensor, td_error *error);

// Returns whether the caller's `references` are the only way to the data, so that the caller may
// change the data.
bool td_tensor_is_held_only(const td_tensor *tensor, unsigned references);

static inline bool td_tensor_is_exclusive(const td_tensor *tensor) {
  return td_tensor_is_held_only(tensor, 1);
}

// Returns whether anything but the caller has a reference to this very tensor.
bool td_tensor_is_shared(const td_tensor *tensor);

// Returns the room that the tensor and its data take in a pool.
uint64_t td_tensor_footprint(const td_tensor *tensor);

// Returns one holder's share of that room, or 0 if the tensor has more than so many `holders`.
uint64_t td_tensor_share(const td_tensor *tensor, size_t holders);

// Offers a tensor that is not shared, and its data, to td_pool_move. Returns its new address.
td_tensor *td_tensor_move(td_tensor *tensor);

// A shared tensor cannot move, but its holders can exchange it for a copy. This returns a copy if
// the tensor is small and lies in a slab that is to be emptied, and otherwise NULL.
td_tensor *td_tensor_copy_out(const td_tensor *tensor, td_allocator *allocator);

// Asks to lend the data's pages to a socket, which may read them after the last reference has gone.
// Returns how many bytes, from the start, may be lent; those bytes are never written again. The
// first call for a tensor returns 0, since replacing the pages costs about as much as one copy.
uint64_t td_tensor_pin(td_tensor *tensor);

// The start of an object that a tensor keeps alive.
typedef struct td_referent {
  void (*release)(struct td_referent *self);
} td_referent;

// Hands a reference to a resource tensor that nobody else has yet.
void td_tensor_set_referent(td_tensor *resource, td_referent *referent);

// Returns NULL if the tensor has no referent, as is the case for a resource that was decoded.
td_referent *td_tensor_referent(const td_tensor *tensor);

// Creates a tensor that has a layout, which is not empty, but in place of data a referent that says
// how to compute the data. Takes over `recipe`, even on failure. See
// runtime/kernels/math/formula.h.
TD_MUST_USE td_code td_tensor_defer(td_allocator *allocator, const td_view *layout,
                                    td_referent *recipe, td_tensor **out_tensor, td_error *error);
bool td_tensor_is_deferred(const td_tensor *tensor);

#endif
