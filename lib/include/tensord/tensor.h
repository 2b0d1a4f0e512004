// Tensors and bundles. Both are immutable and reference-counted, so any thread may use them.
#ifndef TENSORD_TENSOR_H
#define TENSORD_TENSOR_H

#include "tensord/memory.h"
#include "tensord/view.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct td_tensor td_tensor;

// Creates a tensor with a copy of the view's data, aligned to 64 bytes. If `view->data` is NULL it
// holds zeros, or empty strings. Fails with TD_INVALID_ARGUMENT if dtype, shape and data do not
// agree, and with TD_RESOURCE_EXHAUSTED. The caller releases the result.
TD_API TD_MUST_USE td_code td_tensor_create(td_allocator *allocator, const td_view *view,
                                            td_tensor **out_tensor, td_error *error);

// Both accept NULL. The last release frees the tensor.
TD_API td_tensor *td_tensor_retain(td_tensor *tensor);
TD_API void td_tensor_release(td_tensor *tensor);

// The view has no name, and is valid as long as the tensor.
TD_API td_view td_tensor_view(const td_tensor *tensor);

// One version of a name: the tensors of one send. Bundles come from a td_store.
typedef struct td_bundle td_bundle;

// Both accept NULL. The last release frees the bundle.
TD_API td_bundle *td_bundle_retain(td_bundle *bundle);
TD_API void td_bundle_release(td_bundle *bundle);

// All that these return is valid as long as the bundle.
TD_API const char *td_bundle_name(const td_bundle *bundle);
TD_API uint64_t td_bundle_version(const td_bundle *bundle);
TD_API size_t td_bundle_count(const td_bundle *bundle);
// `index` must be below the count. The view has data only on a CPU device; see td_bundle_read.
TD_API td_view td_bundle_view(const td_bundle *bundle, size_t index);
TD_API const td_metadata *td_bundle_metadata(const td_bundle *bundle, size_t *out_count);

// Finds the tensor with the name `key`, or else the one that `key` is tied to (docs/protocol.md),
// or else the one whose index `key` spells in decimal. Fails with TD_NOT_FOUND.
TD_API TD_MUST_USE td_code td_bundle_find(const td_bundle *bundle, const char *key,
                                          size_t *out_index, td_error *error);

#ifdef __cplusplus
}
#endif

#endif
