// Getting a connection on which the daemon has admitted us: the first, and each one after it.
#ifndef TD_CLIENT_CONNECTION_H
#define TD_CLIENT_CONNECTION_H

#include "client/lib/backoff.h"
#include "client/lib/client.h"

// The back-off for a call that must end by `deadline`.
td_backoff td_client_backoff(const td_client *client, uint64_t deadline);

// Fails with TD_UNAVAILABLE, and the reason, if the client must not replace a lost connection now.
TD_MUST_USE td_code td_client_check_reconnect(const td_client *client, td_error *error);

// Tries until it succeeds, is refused for good, or `backoff` ends. Changes the channel's deadline.
TD_MUST_USE td_code td_client_reconnect(td_client *client, td_backoff *backoff, td_error *error);

#endif
