// Chooses how each block of an answer travels: patched, compressed or bare.
#ifndef TD_SERVICE_STORE_ENCODING_H
#define TD_SERVICE_STORE_ENCODING_H

#include "delta/digest.h"
#include "service/call.h"

typedef struct td_answer_encoder td_answer_encoder;

// Gives NULL for an answer that is to have only bare data. The encoder lives in the call's arena,
// and borrows the bundle. This may return TD_WOULD_BLOCK.
TD_MUST_USE td_code td_answer_encoder_create(td_call *call, td_bundle *bundle, td_boxes boxes,
                                             const Tensord__V1__FetchRequest *request,
                                             td_answer_encoder **out_encoder);

// Accepts NULL.
void td_answer_encoder_fini(td_answer_encoder *encoder);

// One of the connections that share a version. See RelayRequest in tensord.proto.
typedef struct td_stripe {
  size_t number;
  size_t count;
} td_stripe;

// Returns the number of the stripe that has the block which starts at this offset in the data.
static inline size_t td_stripe_at(uint64_t offset, size_t count) {
  return offset / TD_DELTA_BLOCK_SIZE % count;
}

static inline bool td_stripe_has(td_stripe stripe, uint64_t offset) {
  return td_stripe_at(offset, stripe.count) == stripe.number;
}

// The answer must be of whole tensors.
void td_answer_encoder_keep_to_stripe(td_answer_encoder *encoder, td_stripe stripe);

// The next bytes of the answer's data.
typedef struct td_portion {
  uint64_t size;
  bool is_left_out; // They are one block of another stripe.
  td_span block; // Empty if they are to travel bare. It lasts until the next portion is asked for.
} td_portion;

// `slices` is where the last portion ended, and must have some data left. This may return
// TD_WOULD_BLOCK, and does not fail: what cannot be encoded is bare.
TD_MUST_USE td_code td_answer_encoder_next(td_answer_encoder *encoder, td_call *call,
                                           const td_slices *slices, td_portion *out_portion);

size_t td_answer_encoder_memory(const td_answer_encoder *encoder);

#endif
