#include "service/store/answer.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "delta/block.h"
#include "service/store/selection.h"
#include "store/room.h"

enum { LAST_PIECE_SIZE = 16 << 10 }; // The most that is still to be sent when a take removes.

td_code td_answer_begin(td_answer *answer, td_call *call, td_bundle *bundle,
                        const Tensord__V1__FetchRequest *request, td_extra extra) {
  answer->bundle = bundle;
  answer->extra = extra;
  td_call_choose_lane(call, TD_TO_READ, bundle->device);
  TD_TRY(td_select(call, bundle, request, &answer->boxes));
  if (request->offset > answer->boxes.size)
    return td_fail(&call->error, TD_OUT_OF_RANGE,
                   "the data has %" PRIu64 " bytes, so it cannot go on at %" PRIu64,
                   answer->boxes.size, request->offset);
  if (extra != TD_NO_EXTRA) td_store_touch(call->service->store, bundle);
  if (extra != TD_WITH_DATA) return TD_OK;
  if (request->encoding)
    TD_TRY(td_answer_encoder_create(call, bundle, answer->boxes, request, &answer->encoder));
  if (!answer->encoder) answer->bare_left = answer->boxes.size - request->offset;
  return td_cursor_init(&answer->cursor, bundle, answer->boxes, request->offset, &call->error);
}

// A version too small for an encoder lies wholly in the first stripe.
void td_answer_keep_to_stripe(td_answer *answer, td_stripe stripe) {
  td_slices *slices = &answer->cursor.slices;
  if (answer->encoder) td_answer_encoder_keep_to_stripe(answer->encoder, stripe);
  while (!answer->encoder && stripe.number > 0 && td_slices_left(slices) > 0)
    td_slices_skip(slices, UINT64_MAX);
}

TD_NOINLINE static td_code ask_encoder(td_answer *self, td_call *call) {
  td_portion portion;
  TD_TRY(td_answer_encoder_next(self->encoder, call, &self->cursor.slices, &portion));
  self->data = portion.block;
  self->is_block = portion.block.size > 0;
  if (self->is_block || portion.is_left_out)
    td_slices_skip(&self->cursor.slices, portion.size);
  else
    self->bare_left = portion.size;
  if (self->is_block && self->hasher)
    td_hasher_add_block(self->hasher, td_delta_digest_in(portion.block));
  return TD_OK;
}

// Hashing goes a block at a time, so that no piece takes long.
static td_code read_piece(td_answer *self, td_call *call) {
  if (self->bare_left == 0) TD_TRY(ask_encoder(self, call));
  if (self->bare_left == 0) return TD_OK;
  if (td_cursor_would_block(&self->cursor) && !call->may_block) return TD_WOULD_BLOCK;
  uint64_t left = self->bare_left;
  uint64_t limit = self->removes && left > LAST_PIECE_SIZE ? left - LAST_PIECE_SIZE : left;
  if (self->hasher) limit = td_min(limit, TD_DELTA_BLOCK_SIZE);
  TD_TRY(td_cursor_next(&self->cursor, limit, &self->data, &call->error));
  if (self->hasher) td_hasher_add(self->hasher, self->data);
  self->bare_left -= self->data.size;
  return TD_OK;
}

// If the name has been replaced or removed meanwhile, the take still counts.
TD_NOINLINE static td_code remove_taken(td_answer *self, td_call *call) {
  const char *name = td_bundle_name(self->bundle);
  TD_TRY(td_call_check_wanted(call));
  td_terms terms = {.if_version = self->bundle->version, .may_block = call->may_block};
  td_code code = td_store_delete(call->service->store, name, terms, &call->error);
  if (code == TD_WOULD_BLOCK) return td_call_queue_change(call, name, NULL);
  if (code && code != TD_ABORTED && code != TD_NOT_FOUND) return code;
  self->removes = false;
  call->has_changed = true;
  return TD_OK;
}

// Pieces share a frame only if nothing can fail between them, since no error can follow half a
// frame.
static td_code add_piece(td_answer *self, td_call *call, const td_framing *framing,
                         td_outbox *outbox) {
  if (self->frame_left == 0) {
    bool can_fail = td_cursor_can_fail(&self->cursor) || self->removes;
    uint64_t size = self->data.size + (can_fail ? 0 : self->bare_left);
    if (!self->is_block) size = td_min(size, framing->most);
    TD_TRY(framing->begin_data(outbox, size, self->is_block, &call->error));
    self->frame_left = size;
  }
  td_span piece = td_span_take(&self->data, td_min(self->data.size, self->frame_left));
  TD_TRY(td_outbox_add_data(outbox, piece, &call->error));
  self->frame_left -= piece.size;
  if (outbox->lent.size > 0 && framing->lends_pages && !call->may_block &&
      call->peer->takes_pages && !self->encoder)
    outbox->pinned = td_cursor_pin(&self->cursor);
  return TD_OK;
}

static bool has_unread_data(const td_answer *self) {
  return td_cursor_left(&self->cursor) > 0;
}

static void note_receipt(td_peer_notes *notes, const td_bundle *bundle) {
  notes->last_version = bundle->version;
  stpcpy(notes->last_name, td_bundle_name(bundle));
}

TD_FLATTEN td_code td_answer_pump(td_answer *answer, td_call *call, const td_framing *framing,
                                  td_outbox *outbox) {
  if (answer->driver) return answer->driver->pump(answer, call, framing, outbox);
  const td_description *description = &answer->description;
  if (description->is_complete && answer->data.size == 0 && has_unread_data(answer))
    TD_TRY(read_piece(answer, call));
  if (answer->removes && !has_unread_data(answer)) TD_TRY(remove_taken(answer, call));
  if (!description->is_complete)
    TD_TRY(td_answer_add_page(answer, framing->most, outbox, &call->error));
  else if (answer->data.size > 0)
    TD_TRY(add_piece(answer, call, framing, outbox));

  bool is_done = description->is_complete && answer->data.size == 0 && !has_unread_data(answer) &&
                 outbox->lent.size == 0;
  call->transfer.bundle = is_done || answer->extra != TD_WITH_DATA ? NULL : answer->bundle;
  size_t encoded = answer->encoder ? td_answer_encoder_memory(answer->encoder) : 0;
  call->transfer.memory = is_done ? 0 : answer->cursor.chunk_size + encoded;
  call->take.awaits_confirmation = is_done && answer->awaits_confirmation;
  if (!is_done || call->may_block) return TD_HAS_MORE; // Only the loop may write the peer's notes.
  if (answer->extra != TD_NO_EXTRA) note_receipt(&call->peer->notes, answer->bundle);
  return TD_OK;
}

void td_answer_fini(td_answer *answer) {
  if (!td_answer_has_begun(answer)) return;
  if (answer->driver) answer->driver->fini(answer->driver);
  td_answer_encoder_fini(answer->encoder);
  td_cursor_fini(&answer->cursor);
  td_bundle_release(answer->bundle);
  *answer = (td_answer){0};
}
