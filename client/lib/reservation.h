// Sends that write straight into the daemon's memory.
#ifndef TD_CLIENT_RESERVATION_H
#define TD_CLIENT_RESERVATION_H

#include "base/limits.h"
#include "client/lib/encoder.h"

// Makes a send in place if that is possible, under the clock that is running. If not, it succeeds
// with `out_is_done` false, and the send is to be made over the socket.
TD_MUST_USE td_code td_send_in_place(td_client *client, const td_send *send, bool *out_is_done,
                                     uint64_t *out_version, td_error *error);

// The same, for a write into an open draft. If it is not done, the same part is to be sent.
TD_MUST_USE td_code td_write_in_place(td_client *client, const td_send *send,
                                      const td_draft_part *part, bool *out_is_done,
                                      uint64_t *out_version, td_error *error);

#endif
