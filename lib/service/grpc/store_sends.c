// The methods of tensord.v1.Store that place a bundle: SendOp, Send and Upload.
#include <inttypes.h>

#include "base/numbers.h"
#include "base/text.h"
#include "codec/schema.h"
#include "codec/walker.h"
#include "service/grpc/methods.h"
#include "service/send.h"

enum { HEADER_FIELD = 1, BODY_FIELD = 2 }; // In both SendRequest and UploadRequest.

struct state {
  td_walker walker;
  Tensord__V1__SendHeader *header;
  bool is_large;
  bool has_body; // An op; or in this message of an upload, data.
  td_send_plan plan;
  td_op op;
  // An upload is made into an op for the decoder, by putting each tensor's head before its data.
  bool is_uploading;
  size_t tensors_begun;
  td_bytes head;
  td_span head_left;
  uint64_t data_left; // Of the last tensor begun.
};

static td_code commit(td_rpc *rpc) {
  struct state *self = rpc->state;
  td_call *call = &rpc->call;
  if ((self->is_large || self->op.count > TD_MANY_TENSORS) && !call->may_block)
    return TD_WOULD_BLOCK;
  if (self->plan.device && td_is_empty(self->op.device))
    self->op.device = td_device_name(self->plan.device);
  TD_TRY(td_send_commit(call, &self->plan, &self->op));
  call->has_changed = true;
  return td_outbox_add_version(rpc->outbox, call->reply.version, &call->error);
}

static td_code finish_op(td_rpc *rpc) {
  return td_decoder_finish(rpc->call.decoder, &((struct state *)rpc->state)->op, &rpc->call.error);
}

// SendOp

static td_code begin_op(td_rpc *rpc, uint64_t size) {
  return td_send_begin_op(&rpc->call, NULL, size);
}

static td_code feed_op(td_rpc *rpc, td_span *piece) {
  return td_send_feed(&rpc->call, NULL, piece);
}

// What Send and Upload share

static td_code begin_field(void *context, unsigned depth, const td_field *field,
                           td_treatment *treatment) {
  (void)depth;
  td_rpc *rpc = context;
  struct state *self = rpc->state;
  td_error *error = &rpc->call.error;
  if (field->type != TD_WIRE_BYTES || field->number > BODY_FIELD)
    return td_fail(error, TD_UNIMPLEMENTED,
                   "the request of %s has no field %u in this version of tensord",
                   rpc->method->name, field->number);
  bool is_header = field->number == HEADER_FIELD;
  if (is_header ? self->header != NULL : self->has_body)
    return td_fail(error, TD_INVALID_ARGUMENT, "%s is given twice",
                   is_header ? "the header" : "the op or the data");
  self->has_body |= !is_header;
  *treatment = is_header ? TD_COLLECT_FIELD : TD_STREAM_FIELD;
  return TD_OK;
}

static td_code unpack_header(td_rpc *rpc, td_span bytes) {
  struct state *self = rpc->state;
  self->is_large = bytes.size > TD_SMALL_REQUEST_SIZE;
  if (self->is_large && !rpc->call.may_block) return TD_WOULD_BLOCK;
  if (self->header) return TD_OK;
  return td_call_unpack(&rpc->call, &tensord__v1__send_header__descriptor, bytes, &self->header);
}

static td_code begin_walk(td_rpc *rpc, const td_walker_ops *ops, uint64_t size) {
  struct state *self = rpc->state;
  self->has_body = false;
  td_walker_begin(&self->walker, ops, rpc, size, td_request_allocator(rpc->call.service, size));
  return TD_OK;
}

static td_code walk(td_rpc *rpc, td_span *piece) {
  return td_walker_feed(&((struct state *)rpc->state)->walker, piece, &rpc->call.error);
}

// Send. Its header may follow its op, so the two are compared when both are there.

static td_code begin_send_field(void *rpc, unsigned depth, const td_field *field,
                                td_treatment *treatment) {
  TD_TRY(begin_field(rpc, depth, field, treatment));
  return field->number == BODY_FIELD ? begin_op(rpc, field->value) : TD_OK;
}

static td_code stream_op(void *rpc, td_span *piece) {
  return feed_op(rpc, piece);
}

static td_code end_send_field(void *rpc, unsigned depth, const td_field *field) {
  (void)depth;
  return field->number == BODY_FIELD ? finish_op(rpc) : unpack_header(rpc, field->bytes);
}

static td_code begin_send(td_rpc *rpc, uint64_t size) {
  static const td_walker_ops ops = {begin_send_field, stream_op, end_send_field};
  return begin_walk(rpc, &ops, size);
}

static td_code handle_send(td_rpc *rpc) {
  struct state *self = rpc->state;
  if (!self->has_body)
    return td_fail(&rpc->call.error, TD_INVALID_ARGUMENT, "the request has no op");
  if (self->is_large && !rpc->call.may_block) return TD_WOULD_BLOCK;
  if (self->header) TD_TRY(td_send_prepare_late(&rpc->call, self->header, &self->op, &self->plan));
  rpc->handle = commit;
  return commit(rpc);
}

// Upload

static uint64_t proto_size(const td_view *view) {
  return td_add(td_tensor_encode_head(view, NULL, 0), view->size);
}

static td_code start_upload(td_rpc *rpc) {
  struct state *self = rpc->state;
  td_call *call = &rpc->call;
  TD_TRY(td_send_prepare(call, self->header, &self->plan));
  const td_announcement *announced = &self->plan.announced;
  if (!*self->plan.parts.name || (announced->count > 0 && !announced->is_manifest))
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "an upload's header needs a name, and each tensor's dtype, shape and size");
  uint64_t size = 0;
  for (size_t i = 0; i < announced->count; i++) {
    uint64_t length = proto_size(&announced->tensors[i]);
    size = td_add(size, td_add(1 + td_varint_size(length), length));
  }
  self->is_uploading = true;
  self->head.allocator = td_request_allocator(call->service, 0);
  return td_send_begin_op(call, &self->plan, size);
}

static td_code begin_tensor(struct state *self, td_error *error) {
  const td_view *view = &self->plan.announced.tensors[self->tensors_begun++];
  size_t size = td_tensor_encode_head(view, NULL, 0);
  TD_TRY(td_bytes_reserve(&self->head, TD_MAX_FIELD_HEAD_SIZE + size, error));
  uint8_t *start = self->head.data;
  uint8_t *end = td_head_store(start, TD_OP_TENSORS, TD_WIRE_BYTES, proto_size(view));
  end += td_tensor_encode_head(view, end, size);
  self->head_left = (td_span){start, (size_t)(end - start)};
  self->data_left = view->size;
  return TD_OK;
}

// Goes on to the next tensor that has data, if the last has had all of its own.
static td_code feed_heads(td_rpc *rpc) {
  struct state *self = rpc->state;
  for (size_t count = 0;; count++) {
    TD_TRY(td_send_feed(&rpc->call, &self->plan, &self->head_left));
    if (self->data_left > 0 || self->tensors_begun == self->plan.announced.count) return TD_OK;
    if (count == TD_MANY_TENSORS && !rpc->call.may_block) return TD_WOULD_BLOCK;
    TD_TRY(begin_tensor(self, &rpc->call.error));
  }
}

static td_code stream_data(void *context, td_span *data) {
  td_rpc *rpc = context;
  struct state *self = rpc->state;
  td_error *error = &rpc->call.error;
  if (!self->is_uploading)
    return td_fail(error, TD_INVALID_ARGUMENT, "an upload starts with its header");
  for (;;) {
    TD_TRY(feed_heads(rpc));
    if (data->size == 0) return TD_OK;
    if (self->data_left == 0)
      return td_fail(error, TD_INVALID_ARGUMENT, "the upload has more data than its manifest says");
    size_t offered = td_min(data->size, self->data_left);
    td_span piece = {data->data, offered};
    td_code code = td_send_feed(&rpc->call, &self->plan, &piece);
    self->data_left -= td_span_take(data, offered - piece.size).size;
    TD_TRY(code);
  }
}

static td_code end_upload_field(void *context, unsigned depth, const td_field *field) {
  (void)depth;
  td_rpc *rpc = context;
  const struct state *self = rpc->state;
  if (field->number == BODY_FIELD) return TD_OK;
  TD_TRY(unpack_header(rpc, field->bytes));
  if (!self->is_uploading) TD_TRY(start_upload(rpc));
  return feed_heads(rpc); // So that a first tensor that cannot fit is refused before its data.
}

static td_code begin_upload_message(td_rpc *rpc, uint64_t size) {
  static const td_walker_ops ops = {begin_field, stream_data, end_upload_field};
  return begin_walk(rpc, &ops, size);
}

static td_code handle_upload(td_rpc *rpc) {
  struct state *self = rpc->state;
  td_span nothing = td_span_of("");
  TD_TRY(stream_data(rpc, &nothing));
  if (self->data_left > 0)
    return td_fail(&rpc->call.error, TD_INVALID_ARGUMENT,
                   "the upload was cut short: tensor %zu lacks %" PRIu64 " bytes",
                   self->tensors_begun - 1, self->data_left);
  TD_TRY(finish_op(rpc));
  rpc->handle = commit;
  return commit(rpc);
}

static void fini(td_rpc *rpc) {
  struct state *self = rpc->state;
  td_walker_fini(&self->walker);
  td_bytes_fini(&self->head);
  td_send_fini(&self->plan);
}

static const td_intake op_intake = {begin_op, feed_op, finish_op, true};
static const td_intake send_intake = {begin_send, walk, NULL, true};
static const td_intake upload_intake = {begin_upload_message, walk, NULL, false};

#define SENDS .writes = true, .state_size = sizeof(struct state), .fini = fini

const td_method td_store_send_methods[] = {
    {"SendOp", TD_OP_SEND, commit, .intake = &op_intake, SENDS},
    {"Send", TD_OP_SEND, handle_send, .intake = &send_intake, SENDS},
    {"Upload", TD_OP_SEND, handle_upload, .intake = &upload_intake, .requests = TD_MANY_REQUESTS,
     SENDS},
    {0},
};
