// Redis's protocol. hiredis would copy every value on both ways, so this speaks the protocol
// itself, on the buffered channel of tensord's own client.
#ifndef TD_TESTS_BENCH_PEERS_RESP_H
#define TD_TESTS_BENCH_PEERS_RESP_H

#include "base/span.h"
#include "client/lib/channel.h"

// Returns a td_channel.
void *resp_connect(const char *host, uint16_t port);

// A count is a line such as "$12\r\n", whose `kind` is its first character.
void resp_put_count(td_channel *channel, char kind, size_t count);
void resp_put_string(td_channel *channel, const void *data, size_t size);

// These write out what has been put, and exit the program on another answer.
void resp_expect(td_channel *channel, td_span text);
void resp_expect_count(td_channel *channel, char kind, size_t count);
long resp_read_count(td_channel *channel, char kind);

#endif
