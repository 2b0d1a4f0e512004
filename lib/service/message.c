#include "service/message.h"

#include "base/text.h"
#include "protobuf/encoding.h"

void *td_message_create(const ProtobufCMessageDescriptor *descriptor, td_arena *arena,
                        td_error *error) {
  ProtobufCMessage *message = td_arena_allocate(arena, 1, descriptor->sizeof_message, error);
  if (message) descriptor->message_init(message);
  return message;
}

void *td_messages_create(const ProtobufCMessageDescriptor *descriptor, size_t count,
                         td_arena *arena, td_error *error) {
  void **messages = td_arena_allocate(arena, count, sizeof *messages, error);
  for (size_t i = 0; messages && i < count; i++) {
    if (!(messages[i] = td_message_create(descriptor, arena, error))) return NULL;
  }
  return messages;
}

struct unpacking {
  td_arena *arena;
  td_error *error;
  bool is_out_of_memory;
};

// The spare byte lets td_field_text terminate a string where it lies.
static void *allocate(void *context, size_t size) {
  struct unpacking *unpacking = context;
  void *memory = td_arena_allocate(unpacking->arena, size + 1, 1, unpacking->error);
  unpacking->is_out_of_memory |= !memory;
  return memory;
}

static void leave_to_arena(void *context, void *memory) {
  (void)context;
  (void)memory;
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
static ProtobufCMessage *unpack_name(td_arena *arena, const ProtobufCMessageDescriptor *descriptor,
                                     td_span bytes) {
  ProtobufCMessage *outermost;
  ProtobufCMessage **place = &outermost;
  for (int depth = 0; depth < 2; depth++) {
    const ProtobufCFieldDescriptor *field = take_lone_field(descriptor, &bytes);
    char *message = field ? td_message_create(descriptor, arena, NULL) : NULL;
    if (!message) break;
    *place = (ProtobufCMessage *)message;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
      *(uint32_t *)(message + field->quantifier_offset) = field->id;
    if (field->type == PROTOBUF_C_TYPE_BYTES) {
      uint8_t *copy = td_arena_copy(arena, bytes.data, bytes.size, NULL);
      *(ProtobufCBinaryData *)(message + field->offset) = (ProtobufCBinaryData){bytes.size, copy};
      return copy ? outermost : NULL;
    }
    place = (ProtobufCMessage **)(message + field->offset);
    descriptor = field->descriptor;
  }
  return NULL;
}

td_code td_message_unpack(const ProtobufCMessageDescriptor *descriptor, td_span bytes,
                          td_arena *arena, void *out_message, td_error *error) {
  struct unpacking context = {.arena = arena, .error = error};
  ProtobufCAllocator allocator = {allocate, leave_to_arena, &context};
  ProtobufCMessage *message = unpack_name(arena, descriptor, bytes);
  if (!message) message = protobuf_c_message_unpack(descriptor, &allocator, bytes.size, bytes.data);
  memcpy(out_message, &message, sizeof(ProtobufCMessage *));
  if (message) return TD_OK;
  if (context.is_out_of_memory)
    return td_wrap(error, TD_RESOURCE_EXHAUSTED, "cannot decode the %s", descriptor->short_name);
  return td_malformed(error, "this is no %s", descriptor->name);
}

td_code td_field_text(ProtobufCBinaryData field, const char **out_text, td_error *error) {
  *out_text = "";
  if (field.len == 0) return TD_OK;
  *out_text = (const char *)field.data;
  field.data[field.len] = '\0';
  if (strlen(*out_text) == field.len) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "%s holds a NUL, which is not allowed",
                 td_quote_bytes(*out_text, field.len).text);
}

td_code td_copy_text_field(const char *text, td_arena *arena, ProtobufCBinaryData *out_field,
                           td_error *error) {
  out_field->len = strlen(text);
  out_field->data = td_arena_copy(arena, text, out_field->len, error);
  return out_field->data ? TD_OK : TD_RESOURCE_EXHAUSTED;
}
