// Picking fields out of whole messages by their numbers. The first failure sticks: from then on
// every message seems empty, so a caller need only look at `code` when it has finished.
#ifndef TD_GRAPH_PICK_H
#define TD_GRAPH_PICK_H

#include "base/arena.h"
#include "codec/protobuf.h"

typedef struct td_picker {
  td_arena *arena;
  td_error *error;
  td_code code; // TD_INVALID_ARGUMENT or TD_RESOURCE_EXHAUSTED, after a failure.
} td_picker;

#define td_pick_fail(picker, ...)                                                                  \
  ((picker)->code = (picker)->code ? (picker)->code                                                \
                                   : td_fail((picker)->error, TD_INVALID_ARGUMENT, __VA_ARGS__))

// Takes the next field off `message`, and returns false if there is none.
bool td_pick_field(td_picker *picker, td_span *message, td_field *out_field);

// The same, for the next string or message of that number.
bool td_pick_next(td_picker *picker, td_span *message, uint32_t number, td_span *out_bytes);

// These give the last field of that number, or else nothing: NULL data, "" or 0.
td_span td_pick_bytes(td_picker *picker, td_span message, uint32_t number);
const char *td_pick_text(td_picker *picker, td_span message, uint32_t number);
uint64_t td_pick_varint(td_picker *picker, td_span message, uint32_t number);

// A terminated copy of UTF-8 that has no NUL in it.
const char *td_pick_copy(td_picker *picker, td_span text);

// Zeroed room for `*count` items. A failure sets that to 0.
void *td_pick_allocate(td_picker *picker, size_t *count, size_t item_size);

// The same, with an item for each string or message of that number. It is never NULL, so its end
// may be computed.
void *td_pick_array(td_picker *picker, td_span message, uint32_t number, size_t item_size,
                    size_t *out_count);

typedef struct td_map_entry {
  const char *key;
  td_span value;
  size_t position;
} td_map_entry;

// A map's entries, in the order of their keys. Of those with the same key, the last is kept.
const td_map_entry *td_pick_map(td_picker *picker, td_span message, uint32_t number,
                                size_t *out_count);

#endif
