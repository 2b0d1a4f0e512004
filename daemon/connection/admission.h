// What the rest of the daemon needs of admission.c.
#ifndef TD_DAEMON_CONNECTION_ADMISSION_H
#define TD_DAEMON_CONNECTION_ADMISSION_H

#include "service/peer.h"

// Returns the address or the process of a connection's peer. Any thread may call this function.
td_phrase td_connection_name(const td_peer *peer);

#endif
