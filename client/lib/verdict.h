// The part of a Reply that says whether its request succeeded.
#ifndef TD_CLIENT_VERDICT_H
#define TD_CLIENT_VERDICT_H

#include "client/lib/fields.h"

typedef struct td_verdict {
  td_code code;
  uint64_t version;
  bool is_closing;
  td_error *error; // Gets the daemon's message.
} td_verdict;

static inline td_code td_code_of_number(uint64_t number) {
  return number <= TD_UNAUTHENTICATED ? (td_code)number : TD_UNKNOWN;
}

// Returns false if the reply is malformed. Set `error` first.
bool td_verdict_read(td_verdict *verdict, const uint8_t *reply, size_t size);

#endif
