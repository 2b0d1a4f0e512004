// Descriptors that the daemon passes, on a Unix socket, with the first byte of a reply.
#ifndef TD_CLIENT_DESCRIPTORS_H
#define TD_CLIENT_DESCRIPTORS_H

#include "client/lib/channel.h"

enum { TD_MAX_PASSED = 2 };

// Waits for the next reply, and gives the descriptors that come with it. Each of the `count` that
// does not come is -1. The reply is left to the channel, which also reports any failure.
void td_channel_peek_descriptors(td_channel *channel, int *out_descriptors, size_t count);

#endif
