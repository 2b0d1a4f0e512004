// The decoder as an event loop needs it: one that stops ahead of slow work, and that holds an op to
// what its sender announced.
#ifndef TD_CODEC_DECODER_H
#define TD_CODEC_DECODER_H

#include "codec/protobuf.h"
#include "tensord/codec.h"

// What a sender announced ahead of an op.
typedef struct td_announcement {
  const td_view *tensors;
  size_t count;     // If 0, the op may have any number of tensors.
  bool is_manifest; // Whether the views have layouts too, and not only names.
} td_announcement;

// Call it right after td_decoder_begin. The views must last until the op is over.
void td_decoder_expect(td_decoder *decoder, td_announcement announcement);

// Like td_decoder_feed, but takes bytes off `input` only until the op ends or the decoder pauses.
TD_MUST_USE td_code td_decoder_consume(td_decoder *decoder, td_span *input, td_error *error);

// The tensors of this op that have been decoded so far.
size_t td_decoder_count(const td_decoder *decoder);

// A paused decoder takes nothing more until td_decoder_resume has done the slow work, such as a
// large fill. That may be called from another thread.
bool td_decoder_is_paused(const td_decoder *decoder);
TD_MUST_USE td_code td_decoder_resume(td_decoder *decoder, td_error *error);

#endif
