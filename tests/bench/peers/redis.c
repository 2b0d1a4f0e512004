// MSET and MGET, with a key for each tensor.
#include <string.h>

#include "tests/bench/peers/check.h"
#include "tests/bench/peers/peer.h"
#include "tests/bench/peers/resp.h"

static void put_key(td_channel *channel, const struct bundle *bundle, size_t index) {
  char key[sizeof bundle->name + sizeof bundle->tensors->name];
  char *end = stpcpy(stpcpy(key, bundle->name), bundle->tensors[index].name);
  resp_put_string(channel, key, (size_t)(end - key));
}

static void send_bundle(void *channel, const struct bundle *bundle) {
  resp_put_count(channel, '*', 1 + 2 * bundle->count);
  resp_put_string(channel, "MSET", 4);
  for (size_t i = 0; i < bundle->count; i++) {
    put_key(channel, bundle, i);
    resp_put_string(channel, bundle->tensors[i].data, bundle->tensors[i].size);
  }
  resp_expect(channel, td_span_of("+OK\r\n"));
}

static void fetch_bundle(void *channel, const struct bundle *bundle, uint8_t *buffer,
                         bool is_checked) {
  (void)is_checked;
  resp_put_count(channel, '*', 1 + bundle->count);
  resp_put_string(channel, "MGET", 4);
  for (size_t i = 0; i < bundle->count; i++)
    put_key(channel, bundle, i);
  resp_expect_count(channel, '*', bundle->count);
  for (size_t i = 0; i < bundle->count; i++) {
    resp_expect_count(channel, '$', bundle->tensors[i].size);
    CHECK(td_channel_read(channel, buffer, bundle->tensors[i].size, &(size_t){0}, &error));
    resp_expect(channel, td_span_of("\r\n"));
    buffer += bundle->tensors[i].size;
  }
}

const struct peer peer = {resp_connect, send_bundle, fetch_bundle, NULL, NULL};
