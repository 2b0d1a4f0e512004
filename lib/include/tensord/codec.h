// TensorProto and SendTensorOp, decoded by TensorFlow's rules.
//
// Decoding fails as TensorFlow's worker does: with TD_INTERNAL for malformed protobuf, and with
// TD_INVALID_ARGUMENT for a well-formed message that is no valid tensor. A few bytes can ask for a
// tensor of any size, so decode strangers' messages with a td_pool's allocator; what does not fit
// is TD_RESOURCE_EXHAUSTED. Any thread may call the functions that take no decoder.
#ifndef TENSORD_CODEC_H
#define TENSORD_CODEC_H

#include "tensord/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

// Decodes one whole TensorProto. The caller releases the result.
TD_API TD_MUST_USE td_code td_tensor_decode(td_allocator *allocator, const void *message,
                                            size_t size, td_tensor **out_tensor, td_error *error);

// A serialized TensorProto is this head followed by the tensor's data. Returns the size of the
// head, and writes it only if that is at most `capacity`. The view must be valid.
TD_API size_t td_tensor_encode_head(const td_view *view, void *head, size_t capacity);

// A decoded tensorflow.eager.SendTensorOp.
typedef struct td_op {
  int64_t id;
  const char *device;
  td_tensor *const *tensors;
  size_t count;
} td_op;

// Decodes SendTensorOps as their bytes arrive, one after another. For one thread at a time.
typedef struct td_decoder td_decoder;

// Its tensors come from `allocator` too. The caller destroys the result.
TD_API TD_MUST_USE td_code td_decoder_create(td_allocator *allocator, td_decoder **out_decoder,
                                             td_error *error);

// Accepts NULL.
TD_API void td_decoder_destroy(td_decoder *decoder);

// Forgets the previous op, finished or not, and starts on one of `size` bytes.
TD_API void td_decoder_begin(td_decoder *decoder, uint64_t size);

// Takes the next bytes of the op, split anywhere. After a failure the op is over: its memory has
// been freed, and only td_decoder_begin may follow. Bytes past the op's end are TD_OUT_OF_RANGE,
// and bytes with no op begun TD_FAILED_PRECONDITION.
TD_API TD_MUST_USE td_code td_decoder_feed(td_decoder *decoder, const void *data, size_t size,
                                           td_error *error);

// When the next bytes are a tensor's content, returns their final place and sets `out_size` to the
// room there; otherwise returns NULL. Read into it and pass it to td_decoder_feed, which then
// copies nothing.
TD_API void *td_decoder_window(td_decoder *decoder, size_t *out_size);

// Gives the op once all its bytes have been fed. It belongs to the decoder until the next
// td_decoder_begin; retain a tensor to keep it longer. An op that is cut short is TD_INTERNAL.
TD_API TD_MUST_USE td_code td_decoder_finish(td_decoder *decoder, td_op *out_op, td_error *error);

#ifdef __cplusplus
}
#endif

#endif
