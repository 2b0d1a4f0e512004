// The words in which `tensorctl clients` and `tensorctl top` describe a client.
#ifndef TD_CLI_CLIENTS_H
#define TD_CLI_CLIENTS_H

#include <jansson.h>

#include "base/text.h"
#include "tensord/client.h"

// Returns a text such as "10.0.0.7:41022" or "pid 4711, uid 1000".
td_phrase td_client_origin(const td_client_info *info);

// Returns a text such as "stalled 41s" or "idle 3m". `activity` is NULL if the client has none.
td_phrase td_client_state(const td_client_info *info, const td_activity_info *activity);

json_t *td_client_json(const td_client_info *info);

#endif
