// What channel.c needs of calls.c, which takes each of a channel's pulls through its RecvTensor.
#ifndef TD_SERVICE_PULL_CALLS_H
#define TD_SERVICE_PULL_CALLS_H

#include "service/pull/channel.h"

extern const td_http2_events td_pull_channel_events;

// Sends the request of the first pull that waits.
void td_pull_channel_call_next(td_pull_channel *channel);

// Each empties one of its lists. The last is for pulls that the peer has not seen, which go round
// to another channel unless they have done so too often.
void td_pull_channel_fail_all(struct td_pulls *pulls, td_code code, const td_error *cause);
void td_pull_channel_fail_silent(struct td_pulls *pulls, const td_error *cause);
void td_pull_channel_pass_on(td_pull_channel *channel, const td_error *cause);

#endif
