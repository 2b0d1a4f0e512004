#include "service/call.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/pool.h"
#include "base/text.h"
#include "codec/protobuf.h"
#include "service/functions/computation.h"

struct unpacking {
  td_call *call;
  bool is_out_of_memory;
};

// The spare byte lets td_call_text terminate a string where it lies.
static void *allocate(void *context, size_t size) {
  struct unpacking *unpacking = context;
  void *memory = td_call_allocate(unpacking->call, size + 1, 1);
  unpacking->is_out_of_memory |= !memory;
  return memory;
}

static void leave_to_arena(void *context, void *memory) {
  (void)context;
  (void)memory;
}

static void use_allocator(td_call *call, td_allocator *allocator) {
  if (call->arena.allocator == allocator) return;
  td_arena_fini(&call->arena);
  call->arena.allocator = allocator;
}

void td_call_init(td_call *call, const td_service *service, td_peer *peer) {
  *call = (td_call){.service = service,
                    .peer = peer,
                    .waker = {peer->ops->wake, peer},
                    .shares.allocator = td_request_allocator(service, 0)};
  td_call_end(call, TD_OK);
}

void td_call_fini(td_call *call) {
  td_decoder_destroy(call->decoder);
  td_watcher_destroy(call->waiter);
  td_watcher_destroy(call->watch);
  for (size_t i = 0; i < call->shares.size / sizeof(td_bundle *); i++)
    td_bundle_release(((td_bundle **)call->shares.data)[i]);
  td_bytes_fini(&call->shares);
  td_arena_fini(&call->arena);
}

void td_call_begin(td_call *call, td_op_kind kind) {
  call->kind = kind;
  call->is_waiting = false;
  if (!call->computation) call->started = td_steady_now();
}

void td_call_follow(td_call *call, td_op_kind kind) {
  call->kind = kind;
  call->started = call->ended;
}

void td_call_end(td_call *call, td_code code) {
  call->has_changed = false;
  static const Tensord__V1__Reply no_reply = TENSORD__V1__REPLY__INIT;
  call->ended = td_steady_now();
  if (call->started)
    td_meter_record(call->peer->meter, call->kind, code,
                    call->is_waiting && !call->computation ? 0 : call->ended - call->started);
  call->is_waiting = false;
  call->started = 0;
  if (call->decoder) td_decoder_begin(call->decoder, 0);
  td_watcher_destroy(call->waiter);
  call->waiter = call->awaited = NULL;
  td_computation_abandon(call->computation);
  call->computation = NULL;
  call->deadline = 0;
  use_allocator(call, td_request_allocator(call->service, 0));
  td_arena_clear(&call->arena);
  call->reply = no_reply;
}

td_code td_call_check_may_write(td_call *call) {
  if (call->pass.rights == TD_READ_WRITE) return TD_OK;
  return td_fail(&call->error, TD_PERMISSION_DENIED, "the token is read-only");
}

td_code td_call_check_wanted(td_call *call) {
  if (!call->is_cancelled && !call->peer->ops->is_gone(call->peer)) return TD_OK;
  return td_fail(&call->error, TD_CANCELLED, "the peer hung up, or cancelled the call");
}

td_code td_call_sleep(td_call *call, uint64_t until) {
  call->deadline = until;
  call->is_waiting = true;
  return TD_WOULD_WAIT;
}

td_code td_call_wait(td_call *call, td_watcher *watcher, int64_t wait_ms) {
  uint64_t now = td_steady_now();
  if (!call->deadline) call->deadline = td_add(now, td_multiply((uint64_t)wait_ms, 1000));
  call->awaited = watcher;
  if (now < call->deadline) return td_call_sleep(call, call->deadline);
  return td_wrap(&call->error, TD_DEADLINE_EXCEEDED, "gave up after waiting %g s",
                 (double)wait_ms / 1000);
}

bool td_call_arm(td_call *call) {
  if (call->computation) return !td_computation_is_done(call->computation);
  return !call->awaited || td_watcher_arm(call->awaited);
}

td_allocator *td_request_allocator(const td_service *service, uint64_t request_size) {
  return request_size <= TD_SMALL_REQUEST_SIZE ? td_pool_overdraft_allocator(service->pool)
                                               : td_pool_allocator(service->pool);
}

// The field that is all there is of a message, if that is bytes or a message and not repeated. Its
// head is taken off `bytes`.
static const ProtobufCFieldDescriptor *take_lone_field(const ProtobufCMessageDescriptor *descriptor,
                                                       td_span *bytes) {
  td_field head;
  size_t head_size = td_short_head(*bytes, &head);
  if (head_size == 0 || head.type != TD_WIRE_BYTES || head.value != bytes->size - head_size ||
      head.number > descriptor->n_fields)
    return NULL;
  td_span_take(bytes, head_size);
  const ProtobufCFieldDescriptor *field = &descriptor->fields[head.number - 1];
  bool is_plain = field->type == PROTOBUF_C_TYPE_BYTES || field->type == PROTOBUF_C_TYPE_MESSAGE;
  return is_plain && field->id == head.number && field->label == PROTOBUF_C_LABEL_NONE ? field
                                                                                       : NULL;
}

// Most requests are only a name, within at most one other message, and protobuf-c would take four
// times as long over that. Returns NULL for any other.
static ProtobufCMessage *unpack_name(td_call *call, const ProtobufCMessageDescriptor *descriptor,
                                     td_span bytes) {
  ProtobufCMessage *outermost;
  ProtobufCMessage **place = &outermost;
  for (int depth = 0; depth < 2; depth++) {
    const ProtobufCFieldDescriptor *field = take_lone_field(descriptor, &bytes);
    char *message = field ? td_call_allocate(call, descriptor->sizeof_message, 1) : NULL;
    if (!message) break;
    descriptor->message_init(*place = (ProtobufCMessage *)message);
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
      *(uint32_t *)(message + field->quantifier_offset) = field->id;
    if (field->type == PROTOBUF_C_TYPE_BYTES) {
      uint8_t *copy = td_arena_copy(&call->arena, bytes.data, bytes.size, NULL);
      *(ProtobufCBinaryData *)(message + field->offset) = (ProtobufCBinaryData){bytes.size, copy};
      return copy ? outermost : NULL;
    }
    place = (ProtobufCMessage **)(message + field->offset);
    descriptor = field->descriptor;
  }
  return NULL;
}

td_code td_call_unpack(td_call *call, const ProtobufCMessageDescriptor *descriptor, td_span bytes,
                       void *out_message) {
  use_allocator(call, td_request_allocator(call->service, bytes.size));
  struct unpacking context = {.call = call};
  ProtobufCAllocator allocator = {allocate, leave_to_arena, &context};
  ProtobufCMessage *message = unpack_name(call, descriptor, bytes);
  if (!message) message = protobuf_c_message_unpack(descriptor, &allocator, bytes.size, bytes.data);
  memcpy(out_message, &message, sizeof(ProtobufCMessage *));
  if (message) return TD_OK;
  if (context.is_out_of_memory)
    return td_wrap(&call->error, TD_RESOURCE_EXHAUSTED, "cannot decode the %s",
                   descriptor->short_name);
  return td_malformed(&call->error, "this is no %s", descriptor->name);
}

td_code td_call_check_known(td_call *call, const ProtobufCMessage *message) {
  if (message->n_unknown_fields == 0) return TD_OK;
  return td_fail(&call->error, TD_UNIMPLEMENTED, "%s has no field %u in this version of tensord",
                 message->descriptor->name, message->unknown_fields[0].tag);
}

td_code td_call_text(td_call *call, ProtobufCBinaryData field, const char **out_text) {
  *out_text = "";
  if (field.len == 0) return TD_OK;
  *out_text = (const char *)field.data;
  field.data[field.len] = '\0';
  if (strlen(*out_text) == field.len) return TD_OK;
  return td_fail(&call->error, TD_INVALID_ARGUMENT, "%s holds a NUL, which is not allowed",
                 td_quote_bytes(*out_text, field.len).text);
}

td_code td_call_copy_text(td_call *call, const char *text, ProtobufCBinaryData *out_field) {
  out_field->len = strlen(text);
  out_field->data = td_arena_copy(&call->arena, text, out_field->len, &call->error);
  return out_field->data ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

void td_call_refuse(td_call *call, td_code code) {
  call->reply = (Tensord__V1__Reply)TENSORD__V1__REPLY__INIT;
  call->reply.code = (int32_t)code;
  call->reply.message = td_text_field(call->error.message);
}
