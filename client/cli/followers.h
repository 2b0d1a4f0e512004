// A daemon's sources and followers, as `tensorctl status` shows them.
#ifndef TD_CLI_FOLLOWERS_H
#define TD_CLI_FOLLOWERS_H

#include <jansson.h>

#include "base/memory/arena.h"
#include "tensord/client.h"

// Returns "current", "behind", "starting", "failing" or "cut off".
const char *td_follower_state(const td_follower_info *info);

// Adds `life`, `sources` and `followers` to the object.
void td_add_followers_json(const td_daemon_status *status, json_t *object);

// Each of these prints an empty line and a table, or nothing if the table would have no rows.
TD_MUST_USE td_code td_print_sources(const td_daemon_status *status, td_error *error);
TD_MUST_USE td_code td_print_followers(const td_daemon_status *status, td_arena *arena,
                                       td_error *error);

#endif
