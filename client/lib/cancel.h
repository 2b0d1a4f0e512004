// Asking the caller, now and then, whether a call should go on.
#ifndef TD_CLIENT_CANCEL_H
#define TD_CLIENT_CANCEL_H

#include <stdatomic.h>

#include "base/clock.h"
#include "base/error.h"
#include "tensord/client.h"

// No system call blocks for longer while there is someone to ask.
enum { TD_SLICE_MICROSECONDS = 250000 };

typedef struct td_cancel {
  td_cancel_check *check; // NULL if nothing can cancel.
  void *context;
  uint64_t asked;
  bool is_cancelled;          // Once set, it fails every wait until the next public call.
  atomic_bool is_interrupted; // Any thread may set it. It fails every wait from then on.
} td_cancel;

static inline void td_cancel_reset(td_cancel *cancel) {
  cancel->is_cancelled = false;
  if (cancel->check) cancel->asked = td_steady_now();
}

// `was_idle` says that a wait has just brought nothing, as it does when a signal ends it. Otherwise
// data is flowing, and the question, which may be dear, is put only once in a slice.
static inline bool td_cancel_poll(td_cancel *cancel, bool was_idle) {
  cancel->is_cancelled |= cancel->is_interrupted;
  if (!cancel->check || cancel->is_cancelled) return cancel->is_cancelled;
  if (!was_idle && td_steady_now() - cancel->asked < TD_SLICE_MICROSECONDS) return false;
  cancel->is_cancelled = cancel->check(cancel->context);
  cancel->asked = td_steady_now();
  return cancel->is_cancelled;
}

// The longest that one system call may block, of the microseconds that are `left`.
static inline uint64_t td_cancel_slice(const td_cancel *cancel, uint64_t left) {
  return cancel->check && left > TD_SLICE_MICROSECONDS ? TD_SLICE_MICROSECONDS : left;
}

// Passes on the failure of a wait, unless the wait was cancelled.
static inline td_code td_cancel_blame(const td_cancel *cancel, td_code code, td_error *error) {
  return code && cancel->is_cancelled ? td_fail(error, TD_CANCELLED, "the call was cancelled")
                                      : code;
}

#endif
