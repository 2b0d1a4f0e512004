// Showing a client's own name, prefixes and quota, as a part of the status.
#ifndef TD_CLI_RIGHTS_H
#define TD_CLI_RIGHTS_H

#include "client/cli/print.h"

// Adds rows of a title and a value, for as much as there is to say.
void td_table_add_rights(td_table *table, const td_daemon_status *status);

void td_add_rights_json(const td_daemon_status *status, json_t *object);

#endif
