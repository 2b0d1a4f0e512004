// What waits to be written to a peer: bytes of its own, and after them at most one large span that
// is lent to it. To start one, set `bytes.allocator` and leave the rest zero.
#ifndef TD_WIRE_OUTBOX_H
#define TD_WIRE_OUTBOX_H

#include <protobuf-c/protobuf-c.h>

#include "base/bytes.h"
#include "wire/frame.h"

enum { TD_OUTBOX_SPANS = 2 };

typedef struct td_outbox {
  td_bytes bytes;
  size_t written; // Of `bytes`.
  td_span lent;
  size_t pinned; // How much of that, from its start, will never change.
} td_outbox;

void td_outbox_fini(td_outbox *outbox);

bool td_outbox_is_empty(const td_outbox *outbox);
size_t td_outbox_size(const td_outbox *outbox);

// This is the back-pressure: nothing may be added to a full outbox. They fail only for memory.
bool td_outbox_is_full(const td_outbox *outbox);
TD_MUST_USE td_code td_outbox_add_message(td_outbox *outbox, const ProtobufCMessage *message,
                                          td_error *error);
// Adds a Reply that has only a version. protobuf-c would take a seventh of a small send's time.
TD_MUST_USE td_code td_outbox_add_version(td_outbox *outbox, uint64_t version, td_error *error);
// Begins a Reply that has only `data`, whose `size` bytes are to be added next.
TD_MUST_USE td_code td_outbox_begin_data_reply(td_outbox *outbox, size_t size, td_error *error);
TD_MUST_USE td_code td_outbox_add_header(td_outbox *outbox, td_frame frame, td_error *error);
// Large data is not copied, and must last until the outbox is no longer full.
TD_MUST_USE td_code td_outbox_add_data(td_outbox *outbox, td_span data, td_error *error);
// Adds the message that is `head` and then `data`, which is treated in the same way.
TD_MUST_USE td_code td_outbox_add_parts(td_outbox *outbox, td_span head, td_span data,
                                        td_error *error);

// Gives the next bytes to write. Either span may be empty.
void td_outbox_peek(const td_outbox *outbox, td_span out_spans[TD_OUTBOX_SPANS]);
void td_outbox_drop(td_outbox *outbox, size_t size);

#endif
