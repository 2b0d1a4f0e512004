// protobuf-c's messages in an arena, and their texts.
//
// Our string fields are compiled as bytes, because protobuf-c would silently cut them at a NUL.
#ifndef TD_SERVICE_MESSAGE_H
#define TD_SERVICE_MESSAGE_H

#include <protobuf-c/protobuf-c.h>
#include <string.h>

#include "base/memory/arena.h"
#include "base/span.h"

// These two give an empty message, and an array of pointers to `count` of them. NULL means
// TD_RESOURCE_EXHAUSTED.
void *td_message_create(const ProtobufCMessageDescriptor *descriptor, td_arena *arena,
                        td_error *error);
void *td_messages_create(const ProtobufCMessageDescriptor *descriptor, size_t count,
                         td_arena *arena, td_error *error);

// `out_message` is the address of a pointer to the descriptor's type.
TD_MUST_USE td_code td_message_unpack(const ProtobufCMessageDescriptor *descriptor, td_span bytes,
                                      td_arena *arena, void *out_message, td_error *error);

// `field` must be from td_message_unpack. Fails with TD_INVALID_ARGUMENT if it holds a NUL.
TD_MUST_USE td_code td_field_text(ProtobufCBinaryData field, const char **out_text,
                                  td_error *error);

static inline ProtobufCBinaryData td_text_field(const char *text) {
  return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

// As td_text_field, for a text that may go before the message does.
TD_MUST_USE td_code td_copy_text_field(const char *text, td_arena *arena,
                                       ProtobufCBinaryData *out_field, td_error *error);

static inline td_span td_span_of_field(ProtobufCBinaryData field) {
  return field.len ? (td_span){field.data, field.len} : td_span_of("");
}

#endif
