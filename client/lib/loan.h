// The file of a new version, which a daemon on this host has lent to be filled in place.
#ifndef TD_CLIENT_LOAN_H
#define TD_CLIENT_LOAN_H

#include "base/memory/arena.h"
#include "client/lib/encoder.h"

// Starts zeroed.
typedef struct td_file_loan {
  uint8_t *memory; // NULL unless the daemon has lent a file.
  size_t size;
  uint64_t *offsets; // Of each tensor or box in `memory`.
  uint64_t *strides; // NULL, or for each axis of each box in turn.
  uint64_t id;
  uint64_t connection;
  bool is_writable; // Whether `memory` is still the shared mapping, and `readable` is open.
  int readable;
  td_arena arena;
} td_file_loan;

// Where a tensor or a box lies in a lent file.
typedef struct td_lent_place {
  uint8_t *start;
  uint64_t slice_size; // So many of its bytes lie together.
  size_t rank;         // The number of its first axes, along which it has further slices.
  const int64_t *dims;
  const uint64_t *strides;
} td_lent_place;

// Call it for each of the send's tensors in turn. `inout_axis` starts at 0.
td_lent_place td_file_loan_place(const td_file_loan *loan, const td_send *send, size_t index,
                                 size_t *inout_axis);

// The next three run under the clock that is running.

// Succeeds without `memory` if the bundle has to be sent as usual. See ReserveRequest in
// tensord.proto for `overwrites`. `part` is NULL unless the send is a write into an open draft.
TD_MUST_USE td_code td_file_loan_begin(td_client *client, td_file_loan *loan, const td_send *send,
                                       const td_draft_part *part, bool overwrites, td_error *error);

// Both of these leave `memory` as a private view of the data. If the commit fails with
// TD_UNAVAILABLE, the daemon has lost the reservation and has placed nothing.
TD_MUST_USE td_code td_file_loan_commit(td_client *client, td_file_loan *loan,
                                        uint64_t *out_version, td_error *error);
void td_file_loan_cancel(td_client *client, td_file_loan *loan);

void td_file_loan_fini(td_file_loan *loan);

#endif
