// The inside of a client, and the reading and writing that its calls share.
#ifndef TD_CLIENT_CLIENT_H
#define TD_CLIENT_CLIENT_H

#include "base/error.h"
#include "client/lib/channel.h"
#include "client/lib/fields.h"
#include "client/lib/settings.h"
#include "client/lib/spare.h"
#include "tensord/client.h"

// What the daemon has said of the requests that are out.
typedef enum td_standing {
  TD_UNANSWERED,
  TD_ANSWERED,  // A reply has come since the last request.
  TD_DISMISSED, // It has closed the connection, and promised that it did none of them.
} td_standing;

struct td_client {
  td_client_settings settings;
  uint64_t connection;   // Counts the connections, and so tells them apart.
  uint64_t last_used;    // When the last exchange began.
  bool is_authenticated; // The daemon was asked, and admitted this connection.
  td_standing standing;

  size_t posted;        // The sends that have not been collected.
  size_t gathered;      // How many of the newest of those have not begun to go out,
  uint64_t gathered_at; // for as long as the channel's `written` is this.
  size_t shares;        // Those that the caller holds.

  uint64_t fetch_left; // The data that a fetch has still to deliver.
  uint64_t frame_left; // The part of that in the current frame.
  td_bytes refetch;    // The FetchRequest that gets the same data again; empty after a take.
  td_spare *spare;

  td_channel channel;
};

// Starts the clock for one public call.
void td_client_enter(td_client *client);

// Queues a Request.
TD_MUST_USE td_code td_client_request(td_client *client, uint32_t kind, td_body *body,
                                      const void *subject, td_error *error);

// Reads a Reply and returns its verdict. The stream lasts until the channel is next used.
TD_MUST_USE td_code td_client_read_reply(td_client *client, pb_istream_t *out_reply,
                                         td_error *error);

// The same, for a Reply that has at most a version. `out_version` may be NULL.
TD_MUST_USE td_code td_client_read_version(td_client *client, uint64_t *out_version,
                                           td_error *error);

// Given how a write failed, returns the daemon's reason for hanging up instead, if it left one.
TD_MUST_USE td_code td_client_explain(td_client *client, td_code code, td_error *error);

// Read, and throw away, the next part of a fetch's data.
TD_MUST_USE td_code td_client_read_data(td_client *client, void *data, size_t size,
                                        td_error *error);
TD_MUST_USE td_code td_client_skip_data(td_client *client, uint64_t size, td_error *error);

// Closes the connection over a reply that makes no sense.
TD_MUST_USE td_code td_client_bad_reply(td_client *client, td_error *error);

#endif
