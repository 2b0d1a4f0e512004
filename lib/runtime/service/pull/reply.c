// The decoder pauses only at the end of a tensor, and a reply has one tensor. So slow work can wait
// until the call is over, and no input ever has to be buffered.
#include "runtime/service/pull/reply.h"

#include "base/numbers.h"

enum { TENSOR = 1, IS_DEAD = 2 };               // Fields of RecvTensorResponse.
enum { QUEUE_RESPONSE = 1, QUEUED_TENSOR = 2 }; // Fields of EnqueueResponse and of QueueResponse.

static td_code begin_tensor(td_pull_reply *self, uint64_t size) {
  if (self->decoder) return td_fail(self->error, TD_INTERNAL, "the reply has a second tensor");
  TD_TRY(td_decoder_create(self->allocator, &self->decoder, self->error));
  td_decoder_begin_tensor(self->decoder, size);
  td_decoder_allow_resources(self->decoder);
  return TD_OK;
}

static td_code begin_field(void *reply, unsigned depth, const td_field *field,
                           td_treatment *treatment) {
  td_pull_reply *self = reply;
  if (self->is_enqueue && depth == 0) {
    if (td_field_is(field, QUEUE_RESPONSE, TD_WIRE_BYTES)) *treatment = TD_ENTER_FIELD;
    return TD_OK;
  }
  if (!self->is_enqueue && td_field_is(field, IS_DEAD, TD_WIRE_VARINT))
    self->is_dead = field->value != 0;
  if (!td_field_is(field, self->is_enqueue ? QUEUED_TENSOR : TENSOR, TD_WIRE_BYTES)) return TD_OK;
  *treatment = TD_STREAM_FIELD;
  return begin_tensor(self, field->value);
}

static td_code stream_tensor(void *reply, td_span *piece) {
  td_pull_reply *self = reply;
  return td_decoder_consume(self->decoder, piece, self->error);
}

static td_code end_tensor(void *reply, unsigned depth, const td_field *field) {
  (void)reply;
  (void)depth;
  (void)field;
  return TD_OK;
}

static td_code read_prefix(td_pull_reply *self, td_span *data) {
  static const td_walker_ops ops = {begin_field, stream_tensor, end_tensor};
  if (!td_span_fill(data, self->prefix, sizeof self->prefix, &self->prefix_size)) return TD_OK;
  if (self->prefix[0] != 0)
    return td_fail(self->error, TD_INTERNAL,
                   "the reply has the flag %u, and must not be compressed", self->prefix[0]);
  self->left = td_load_big_endian(self->prefix + 1, sizeof self->prefix - 1);
  td_walker_begin(&self->walker, &ops, self, self->left, self->allocator);
  return TD_OK;
}

void td_pull_reply_fini(td_pull_reply *reply) {
  td_walker_fini(&reply->walker);
  td_decoder_destroy(reply->decoder);
}

void *td_pull_reply_window(td_pull_reply *reply, size_t *out_size) {
  *out_size = 0;
  return reply->decoder ? td_decoder_window(reply->decoder, out_size) : NULL;
}

td_code td_pull_reply_feed(td_pull_reply *reply, td_span data) {
  if (reply->prefix_size < sizeof reply->prefix) TD_TRY(read_prefix(reply, &data));
  if (data.size == 0) return TD_OK;
  if (data.size > reply->left)
    return td_fail(reply->error, TD_INTERNAL, "the reply goes on after its message");
  reply->left -= data.size;
  return td_walker_feed(&reply->walker, &data, reply->error);
}

bool td_pull_reply_is_slow(const td_pull_reply *reply) {
  return reply->decoder && td_decoder_is_paused(reply->decoder) && !reply->is_dead;
}

td_code td_pull_reply_finish(td_pull_reply *reply, td_tensor **out_tensor) {
  *out_tensor = NULL;
  if (reply->prefix_size < sizeof reply->prefix || reply->left > 0)
    return td_fail(reply->error, TD_INTERNAL, "the reply has no whole message");
  if (reply->is_dead) return TD_OK;
  if (!reply->decoder) return td_fail(reply->error, TD_INTERNAL, "the reply has no tensor");
  if (td_decoder_is_paused(reply->decoder)) TD_TRY(td_decoder_resume(reply->decoder, reply->error));
  td_op op;
  TD_TRY(td_decoder_finish(reply->decoder, &op, reply->error));
  *out_tensor = op.tensors[0];
  return TD_OK;
}
