// The inside of a client, and the steps that its calls share.
#ifndef TD_CLIENT_CLIENT_H
#define TD_CLIENT_CLIENT_H

#include "base/error.h"
#include "client/lib/channel.h"
#include "client/lib/fields.h"
#include "tensord/client.h"

struct td_client {
  uint64_t timeout_ms;
  bool hangs_up_on_refusal;
  size_t posted;       // The sends that have not been collected.
  uint64_t fetch_left; // The data that a fetch has still to deliver.
  uint64_t frame_left; // The part of that in the current frame.
  td_channel channel;
};

// Starts the clock for one public call. Fails if the connection is closed.
TD_MUST_USE td_code td_client_enter(td_client *client, td_error *error);

// Begins a call that is not part of a pipeline, and queues its Request.
TD_MUST_USE td_code td_client_request(td_client *client, uint32_t kind, td_body *body,
                                      const void *subject, td_error *error);

// Gives the daemon this much longer to answer the request.
void td_client_allow_wait(td_client *client, int64_t wait_ms);

// Reads a Reply and returns its verdict. The stream lasts until the channel is next used.
TD_MUST_USE td_code td_client_read_reply(td_client *client, pb_istream_t *out_reply,
                                         td_error *error);

// The same, for a Reply that has at most a version. `out_version` may be NULL.
TD_MUST_USE td_code td_client_read_version(td_client *client, uint64_t *out_version,
                                           td_error *error);

// Reads the next part of a fetch's data.
TD_MUST_USE td_code td_client_read_data(td_client *client, void *data, size_t size,
                                        td_error *error);

// Closes the connection over a reply that makes no sense.
TD_MUST_USE td_code td_client_bad_reply(td_client *client, td_error *error);

#endif
