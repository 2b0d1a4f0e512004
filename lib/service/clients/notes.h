// What the daemon remembers of a peer's requests, only in order to show it in a list of clients.
#ifndef TD_SERVICE_CLIENTS_NOTES_H
#define TD_SERVICE_CLIENTS_NOTES_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/limits.h"
#include "base/span.h"
#include "tensord/status.h"

// Starts zeroed. Any thread may use `draft`, and only the peer's loop may use the rest.
typedef struct td_peer_notes {
  atomic_uint_least64_t draft; // The id of the last draft that the peer has opened, or 0.
  uint64_t last_version;       // The last version that the peer has received, or 0.
  char own_name[TD_MAX_CLIENT_NAME_SIZE + 1];
  char last_name[TD_MAX_NAME_SIZE + 1];
} td_peer_notes;

// Sets the name by which the peer is listed. Fails with TD_INVALID_ARGUMENT.
TD_MUST_USE td_code td_peer_notes_set_name(td_peer_notes *notes, td_span name, td_error *error);

#endif
