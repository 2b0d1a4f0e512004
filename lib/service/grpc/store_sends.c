// The methods of tensord.v1.Store that place a bundle: SendOp, Send and Upload.
#include "protobuf/walker.h"
#include "service/grpc/methods.h"
#include "service/store/send.h"

enum { HEADER_FIELD = 1, BODY_FIELD = 2 }; // In both SendRequest and UploadRequest.
enum { BLOCK_FIELD = 3 };                  // In UploadRequest.

struct state {
  td_walker walker;
  Tensord__V1__SendHeader *header;
  bool has_body; // An op; or in this message of an upload, data.
  td_send_state send;
  td_op op;
};

static td_code commit(td_rpc *rpc, const td_op *op) {
  TD_TRY(td_send_commit(&rpc->call, &((struct state *)rpc->state)->send, op));
  return td_send_reply(&rpc->call, rpc->outbox);
}

static td_code commit_op(td_rpc *rpc) {
  return commit(rpc, &((struct state *)rpc->state)->op);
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
  self->send.is_large = bytes.size > TD_SMALL_REQUEST_SIZE;
  if (self->send.is_large && !rpc->call.may_block) return TD_WOULD_BLOCK;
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
  if (self->send.is_large && !rpc->call.may_block) return TD_WOULD_BLOCK;
  if (self->header) TD_TRY(td_send_prepare_late(&rpc->call, self->header, &self->op, &self->send));
  rpc->handle = commit_op;
  return commit_op(rpc);
}

// Upload

static td_code check_begun(td_rpc *rpc) {
  if (((struct state *)rpc->state)->send.writer.draft) return TD_OK;
  return td_fail(&rpc->call.error, TD_INVALID_ARGUMENT, "an upload starts with its header");
}

static td_code begin_upload_field(void *context, unsigned depth, const td_field *field,
                                  td_treatment *treatment) {
  if (!td_field_is(field, BLOCK_FIELD, TD_WIRE_BYTES))
    return begin_field(context, depth, field, treatment);
  td_rpc *rpc = context;
  *treatment = TD_COLLECT_FIELD;
  TD_TRY(check_begun(rpc));
  return td_send_check_block_size(&rpc->call, &((struct state *)rpc->state)->send, field->value);
}

static td_code stream_data(void *context, td_span *data) {
  td_rpc *rpc = context;
  TD_TRY(check_begun(rpc));
  return td_send_write(&rpc->call, &((struct state *)rpc->state)->send, data);
}

static td_code end_upload_field(void *context, unsigned depth, const td_field *field) {
  (void)depth;
  td_rpc *rpc = context;
  struct state *self = rpc->state;
  if (field->number == BODY_FIELD) return TD_OK;
  if (field->number == BLOCK_FIELD)
    return td_send_write_block(&rpc->call, &self->send, field->bytes);
  TD_TRY(unpack_header(rpc, field->bytes));
  TD_TRY(td_send_prepare(&rpc->call, self->header, &self->send));
  return td_send_begin_data(&rpc->call, &self->send);
}

static td_code begin_upload_message(td_rpc *rpc, uint64_t size) {
  static const td_walker_ops ops = {begin_upload_field, stream_data, end_upload_field};
  return begin_walk(rpc, &ops, size);
}

static td_code handle_upload(td_rpc *rpc) {
  TD_TRY(check_begun(rpc));
  return commit(rpc, NULL);
}

static void fini(td_rpc *rpc) {
  struct state *self = rpc->state;
  td_walker_fini(&self->walker);
  td_send_fini(&self->send);
}

static void find_parts(const td_rpc *rpc, td_call_parts *parts) {
  const struct state *self = rpc->state;
  parts->request = (const ProtobufCMessage *)self->header;
  parts->send = &self->send;
}

static const td_intake op_intake = {begin_op, feed_op, finish_op, true};
static const td_intake send_intake = {begin_send, walk, NULL, true};
static const td_intake upload_intake = {begin_upload_message, walk, NULL, false};

#define SENDS                                                                                      \
  .action = TD_TO_WRITE, .checks_names = true, .state_size = sizeof(struct state), .fini = fini,   \
  .find_parts = find_parts

const td_method td_store_send_methods[] = {
    {"SendOp", TD_OP_SEND, commit_op, .intake = &op_intake, SENDS},
    {"Send", TD_OP_SEND, handle_send, .intake = &send_intake, SENDS},
    {"Upload", TD_OP_SEND, handle_upload, .intake = &upload_intake, .requests = TD_MANY_REQUESTS,
     SENDS},
    {0},
};
