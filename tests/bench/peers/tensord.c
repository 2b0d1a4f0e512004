// The client library, as any program would use it.
#include <stdio.h>

#include "tensord/client.h"
#include "tests/bench/peers/check.h"
#include "tests/bench/peers/peer.h"

static void *connect_to(const char *host, uint16_t port) {
  char address[32];
  snprintf(address, sizeof address, "%s:%u", host, port);
  td_client_options options = {.struct_size = sizeof options, .address = address};
  td_client *client;
  CHECK(td_client_connect(&options, &client, &error));
  return client;
}

static void send_bundle(void *client, const struct bundle *bundle) {
  td_view views[MAX_TENSORS];
  int64_t lengths[MAX_TENSORS];
  for (size_t i = 0; i < bundle->count; i++) {
    const struct tensor *tensor = &bundle->tensors[i];
    lengths[i] = (int64_t)(tensor->size / sizeof(float));
    views[i] = (td_view){tensor->name, TD_FLOAT32, 1, &lengths[i], tensor->data, tensor->size};
  }
  td_send send = {
      .struct_size = sizeof send, .name = bundle->name, .tensors = views, .count = bundle->count};
  CHECK(td_client_send(client, &send, NULL, &error));
}

static void fetch_bundle(void *client, const struct bundle *bundle, uint8_t *buffer,
                         bool is_checked) {
  (void)is_checked;
  td_fetch fetch = {.struct_size = sizeof fetch,
                    .name = bundle->name,
                    .buffer = buffer,
                    .capacity = bundle->size};
  td_bundle_info *info;
  CHECK(td_client_fetch(client, &fetch, &info, &error));
  td_bundle_info_free(info);
}

const struct peer peer = {connect_to, send_bundle, fetch_bundle, NULL, NULL};
