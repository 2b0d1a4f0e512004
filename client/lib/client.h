// The inside of a client, and the reading and writing that its calls share.
#ifndef TD_CLIENT_CLIENT_H
#define TD_CLIENT_CLIENT_H

#include "base/error.h"
#include "base/numbers.h"
#include "client/lib/buffer_cache.h"
#include "client/lib/channel.h"
#include "client/lib/crew.h"
#include "client/lib/download.h"
#include "client/lib/fields.h"
#include "client/lib/filled.h"
#include "client/lib/inflow.h"
#include "client/lib/settings.h"
#include "delta/pace.h"
#include "tensord/client.h"

// What the daemon has said of the requests that are out.
typedef enum td_reply_state {
  TD_UNANSWERED,
  TD_ANSWERED,  // A reply has come since the last request.
  TD_DISMISSED, // The daemon has closed the connection, and promised that it did none of them.
} td_reply_state;

struct td_client {
  td_client_settings settings;
  uint64_t connection;   // Counts the connections, and so tells them apart.
  uint64_t last_used;    // When the last exchange began.
  bool is_authenticated; // The daemon was asked, and admitted this connection.
  bool is_remote;        // The latest connection is to another host.
  td_reply_state reply_state;
  uint64_t replaced; // For td_client_replaced.
  td_traffic traffic;
  td_pace pace;           // Of its sends.
  unsigned sends_to_skip; // Until one that names no device asks to write in place again.
  bool popped_large_item; // So the next pop asks for its item's file, which costs a system call.
  bool cannot_take_files; // A pop's file has failed to come, or to be read.

  size_t posted;          // The sends that have not been collected.
  size_t gathered;        // How many of the newest posts have not begun to go out.
  uint64_t gathered_at;   // `gathered` is valid as long as the channel's `written` has this value.
  uint64_t posts_wait_ms; // The longest that any of them may wait for room in a queue.
  size_t shares;          // The GPU shares that the caller holds.

  size_t reads_ahead;  // The requests of a pipeline that were written behind its current one.
  uint64_t fetch_left; // The data of a fetch that this connection has yet to deliver.
  uint64_t frame_left; // The part of that in the current frame.
  td_download download;
  td_inflow inflow;
  td_filled_buffers filled;
  td_buffer_cache *buffer_cache;
  td_crew crew;

  td_channel channel;
};

// Starts the clock for one public call.
void td_client_enter(td_client *client);

// Adds a wait to the time that the running call may take.
static inline void td_client_allow_wait(td_client *client, uint64_t wait_ms) {
  client->channel.deadline = td_add(client->channel.deadline, td_multiply(wait_ms, 1000));
}

// Queues a Request.
TD_MUST_USE td_code td_client_request(td_client *client, uint32_t kind, td_body *body,
                                      const void *subject, td_error *error);

// Reads a Reply and returns its status. The stream lasts until the channel is next used.
TD_MUST_USE td_code td_client_read_reply(td_client *client, pb_istream_t *out_reply,
                                         td_error *error);

// Reads a Reply that has at most a version, and returns its status. `out_version` may be NULL.
TD_MUST_USE td_code td_client_read_version(td_client *client, uint64_t *out_version,
                                           td_error *error);

// Given how a write failed, returns the daemon's reason for hanging up instead, if it left one.
TD_MUST_USE td_code td_client_explain(td_client *client, td_code code, td_error *error);

// Reads the header of a fetch's next frame, which is bare data or else a block. A Reply may come in
// its place, and ends the fetch with its error.
TD_MUST_USE td_code td_client_read_data_header(td_client *client, bool *out_is_block,
                                               uint64_t *out_size, td_error *error);

// Closes the connection over a reply that makes no sense.
TD_MUST_USE td_code td_client_bad_reply(td_client *client, td_error *error);

#endif
