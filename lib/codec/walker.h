// Walks a protobuf message as its bytes arrive, for messages that have a large field inside: an op,
// or raw data. Its owner says what is to be done with each field.
#ifndef TD_CODEC_WALKER_H
#define TD_CODEC_WALKER_H

#include "base/bytes.h"
#include "codec/protobuf.h"

enum { TD_WALKER_LEVELS = 2 };

// For a length-delimited field.
typedef enum td_treatment {
  TD_SKIP_FIELD,
  TD_ENTER_FIELD,   // Its own fields follow, one level deeper.
  TD_COLLECT_FIELD, // `end` gets its bytes.
  TD_STREAM_FIELD,  // `stream` gets them as they come.
} td_treatment;

// If `stream` fails, or `end` for a field that was not entered, td_walker_feed may be called again,
// and repeats that call.
typedef struct td_walker_ops {
  // For every field that is not in a group. The treatment starts as TD_SKIP_FIELD.
  td_code (*begin)(void *context, unsigned depth, const td_field *field, td_treatment *treatment);
  // Takes bytes off `piece`, which may be empty: all of them, unless it fails.
  td_code (*stream)(void *context, td_span *piece);
  // For every field that was not skipped.
  td_code (*end)(void *context, unsigned depth, const td_field *field);
} td_walker_ops;

// Starts zeroed.
typedef struct td_walker {
  const td_walker_ops *ops;
  void *context;
  td_head_reader head;
  unsigned depth;
  struct td_walker_level {
    uint64_t left;
    unsigned open_groups;
    td_field field; // The last that began.
  } levels[TD_WALKER_LEVELS];
  bool is_in_field;
  td_treatment treatment;
  uint64_t run; // What is left of that field.
  td_bytes collected;
} td_walker;

// Starts on a message of `size` bytes.
void td_walker_begin(td_walker *walker, const td_walker_ops *ops, void *context, uint64_t size,
                     td_allocator *allocator);

// Takes bytes of that message off `input`: all of them, unless it fails.
TD_MUST_USE td_code td_walker_feed(td_walker *walker, td_span *input, td_error *error);

void td_walker_fini(td_walker *walker);

#endif
