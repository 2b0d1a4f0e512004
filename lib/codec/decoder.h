// The decoder as an event loop needs it: one that stops ahead of slow work, and that holds an op to
// what its sender announced.
#ifndef TD_CODEC_DECODER_H
#define TD_CODEC_DECODER_H

#include "codec/protobuf.h"
#include "tensord/codec.h"

// A buffer that content passes through on its way to a device.
typedef struct td_stage {
  uint8_t *data;
  size_t size;
  size_t capacity;
} td_stage;

static inline bool td_stage_is_full(const td_stage *stage) {
  return stage && stage->size == stage->capacity;
}

// What a sender announced ahead of an op.
typedef struct td_announcement {
  const td_view *tensors;
  size_t count;     // If 0, the op may have any number of tensors.
  bool is_manifest; // Whether the views have layouts too, and not only names.
  // With a manifest, this may be set. All content then goes here, and the op's tensors are NULL.
  // The decoder takes no more content while it is full.
  td_stage *stage;
} td_announcement;

// For an op that was decoded before its announcement came.
TD_MUST_USE td_code td_announcement_check(const td_announcement *announced, const td_op *op,
                                          td_error *error);

// Call it right after td_decoder_begin. The views must last until the op is over.
void td_decoder_expect(td_decoder *decoder, td_announcement announcement);

// Lets the op that has just been begun have resource tensors. It must have no stage.
void td_decoder_allow_resources(td_decoder *decoder);

// Like td_decoder_feed, but takes bytes off `input` only until the op ends or the decoder pauses.
TD_MUST_USE td_code td_decoder_consume(td_decoder *decoder, td_span *input, td_error *error);

// A paused decoder takes nothing more until td_decoder_resume has done the slow work, such as a
// large fill. That may be called from another thread.
bool td_decoder_is_paused(const td_decoder *decoder);
TD_MUST_USE td_code td_decoder_resume(td_decoder *decoder, td_error *error);

#endif
