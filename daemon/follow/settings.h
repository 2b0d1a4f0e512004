// Taking up the settings for following, at the start and at each reload.
#ifndef TD_DAEMON_FOLLOW_SETTINGS_H
#define TD_DAEMON_FOLLOW_SETTINGS_H

#include "daemon/daemon.h"

// Checks all that can be checked without a store. Fails with TD_INVALID_ARGUMENT.
TD_MUST_USE td_code td_follow_check_config(const td_config *config, td_error *error);

// As td_follow_check_config, and it checks the device too.
TD_MUST_USE td_code td_follow_check_with_store(td_daemon *daemon, const td_config *config,
                                               td_error *error);

// Following starts anew only if the sources, the prefixes, the device or the advertised address
// have changed. The daemon must be listening.
TD_MUST_USE td_code td_follow_apply_config(td_daemon *daemon, const td_config *config,
                                           td_error *error);

#endif
