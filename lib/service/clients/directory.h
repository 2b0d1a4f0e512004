// How the service reaches the daemon's connections, which belong to its event loops.
#ifndef TD_SERVICE_CLIENTS_DIRECTORY_H
#define TD_SERVICE_CLIENTS_DIRECTORY_H

#include "base/text.h"
#include "service/session.h"

// One admitted peer, as its loop sees it. See ClientInfo in tensord.proto.
typedef struct td_peer_record {
  uint64_t id;
  td_phrase description; // As in the log. Unless the peer is local, this is its address.
  bool is_local;
  bool has_uid;
  bool has_tls;
  uint32_t uid;
  uint32_t pid;
  const char *protocol;
  uint64_t connected; // This and the next are on td_steady_now's clock.
  uint64_t last_moved;
  uint64_t bytes_received;
  uint64_t bytes_sent;
  const td_principal *principal;
  td_peer_notes *notes;
  const td_peer *peer;       // NULL once the peer has gone.
  const td_session *session; // May be NULL.
} td_peer_record;

// Runs on the peer's loop, and borrows the record. Returns false to end the visit.
typedef bool td_peer_visitor(void *context, const td_peer_record *record);

// Each function blocks until a loop has done its part, so only a worker may call it.
typedef struct td_directory {
  // Shows the visitor a bounded number of peers, and returns the `after` with which to go on, or 0
  // after the last peer. Start with 0.
  uint64_t (*visit)(struct td_directory *directory, uint64_t after, td_peer_visitor *visit,
                    void *context);
  // Shows the visitor one peer, and then drops the peer unless the visitor returns false. Returns
  // whether there was such a peer.
  bool (*drop)(struct td_directory *directory, uint64_t id, td_peer_visitor *visit, void *context);
} td_directory;

// Gives the draft that the peer opened last, if that is still open. The caller releases it.
td_draft *td_peer_find_draft(td_store *store, td_peer_notes *notes);

#endif
