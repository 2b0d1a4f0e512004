// The client library, as any program would use it. $QUEUE_DEVICE names the queue's device.
#include <stdio.h>
#include <stdlib.h>

#include "tensord/client.h"
#include "tests/bench/peers/check.h"
#include "tests/bench/peers/peer.h"
#include "tests/bench/peers/queues/peer.h"

#define QUEUE "work"

struct client {
  const struct load *load;
  td_client *client;
  const char *device;
  td_delivery *held;
};

static void *connect_to(const struct load *load, unsigned number) {
  (void)number;
  char address[128];
  if (*load->host == '/')
    snprintf(address, sizeof address, "unix:%s", load->host);
  else
    snprintf(address, sizeof address, "%s:%u", load->host, load->port);
  td_client_options options = {.struct_size = sizeof options, .address = address};
  struct client *self = map_memory(sizeof *self);
  self->load = load;
  self->device = getenv("QUEUE_DEVICE");
  CHECK(td_client_connect(&options, &self->client, &error));
  return self;
}

static void push(void *client, const uint8_t *items) {
  struct client *self = client;
  size_t size = self->load->size;
  int64_t length = (int64_t)(size / sizeof(float));
  td_view views[MAX_BATCH];
  td_send sends[MAX_BATCH];
  for (size_t i = 0; i < self->load->batch; i++) {
    views[i] = (td_view){NULL, TD_FLOAT32, 1, &length, items + i * size, size};
    sends[i] = (td_send){.struct_size = sizeof *sends,
                         QUEUE,
                         .device = self->device,
                         .tensors = &views[i],
                         .count = 1};
  }
  CHECK(td_client_push(self->client, NULL, sends, self->load->batch, NULL, &error));
}

static size_t pop(void *client, item_visitor *visit, void *context) {
  struct client *self = client;
  td_delivery *earlier = self->held;
  td_pop request = {.struct_size = sizeof request,
                    .name = QUEUE,
                    .count = self->load->batch,
                    .wait_ms = WAIT_MILLISECONDS,
                    .confirm = earlier ? &earlier->lease : NULL};
  td_error error;
  self->held = NULL;
  td_code code = td_client_pop(self->client, &request, &self->held, &error);
  td_delivery_free(earlier);
  if (code == TD_DEADLINE_EXCEEDED) return 0;
  if (code) errx(EXIT_FAILURE, "%s", error.message);
  for (size_t i = 0; i < self->held->lease.count; i++)
    visit(context, self->held->items[i]->tensors[0].data);
  return self->held->lease.count;
}

static bool add_leased(void *count, const td_queue_info *info) {
  *(size_t *)count += info->leased;
  return true;
}

static size_t count_unconfirmed(void *client) {
  size_t count = 0;
  CHECK(
      td_client_list_queues(((struct client *)client)->client, QUEUE, add_leased, &count, &error));
  return count;
}

const struct queue_peer queue_peer = {connect_to, push, pop, count_unconfirmed};
