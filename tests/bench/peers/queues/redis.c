// A stream with a consumer group. A batch of XADDs is pipelined, and so are XACK and XREADGROUP.
// XADD trims the stream with MAXLEN ~, which spares an XDEL for each item.
#include <stdio.h>
#include <string.h>

#include "tests/bench/peers/check.h"
#include "tests/bench/peers/peer.h"
#include "tests/bench/peers/queues/peer.h"
#include "tests/bench/peers/resp.h"

enum { TEXT_SIZE = 48 };

struct client {
  const struct load *load;
  td_channel *channel;
  uint8_t *buffer;
  char name[TEXT_SIZE];
  char batch[TEXT_SIZE];
  char window[TEXT_SIZE];
  char wait[TEXT_SIZE];
  char ids[MAX_BATCH][TEXT_SIZE]; // Of the items that it holds.
  size_t held;
};

// Writes the first words of a command, which has `more` besides.
#define PUT_COMMAND(self, more, ...)                                                               \
  put_command(self, more, (const char *[]){__VA_ARGS__},                                           \
              sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *))

static void put_command(struct client *self, size_t more, const char *const *words, size_t count) {
  resp_put_count(self->channel, '*', count + more);
  for (size_t i = 0; i < count; i++)
    resp_put_string(self->channel, words[i], strlen(words[i]));
}

static void *connect_to(const struct load *load, unsigned number) {
  struct client *self = map_memory(sizeof *self);
  self->load = load;
  self->channel = resp_connect(load->host, load->port);
  self->buffer = map_memory(load->size);
  snprintf(self->name, TEXT_SIZE, "%u", number);
  snprintf(self->batch, TEXT_SIZE, "%zu", load->batch);
  snprintf(self->window, TEXT_SIZE, "%zu", load->window);
  snprintf(self->wait, TEXT_SIZE, "%d", WAIT_MILLISECONDS);
  if (number > 0) return self;
  PUT_COMMAND(self, 0, "FLUSHALL");
  PUT_COMMAND(self, 0, "XGROUP", "CREATE", "work", "g", "$", "MKSTREAM");
  resp_expect(self->channel, td_span_of("+OK\r\n+OK\r\n"));
  return self;
}

static void read_id(struct client *self, char out_id[TEXT_SIZE]) {
  size_t size = (size_t)resp_read_count(self->channel, '$');
  if (size >= TEXT_SIZE) errx(EXIT_FAILURE, "Redis gave no id");
  const uint8_t *taken;
  CHECK(td_channel_take(self->channel, size + 2, &taken, &error));
  *(char *)mempcpy(out_id, taken, size) = '\0';
}

static void push(void *client, const uint8_t *items) {
  struct client *self = client;
  const struct load *load = self->load;
  for (size_t i = 0; i < load->batch; i++) {
    PUT_COMMAND(self, 1, "XADD", "work", "MAXLEN", "~", self->window, "*", "d");
    resp_put_string(self->channel, items + i * load->size, load->size);
  }
  for (size_t i = 0; i < load->batch; i++)
    read_id(self, self->ids[i]);
}

static void ask_for_items(struct client *self) {
  if (self->held > 0) PUT_COMMAND(self, self->held, "XACK", "work", "g");
  for (size_t i = 0; i < self->held; i++)
    resp_put_string(self->channel, self->ids[i], strlen(self->ids[i]));
  PUT_COMMAND(self, 0, "XREADGROUP", "GROUP", "g", self->name, "COUNT", self->batch, "BLOCK",
              self->wait, "STREAMS", "work", ">");
  if (self->held > 0) resp_expect_count(self->channel, ':', self->held);
  self->held = 0;
}

static size_t pop(void *client, item_visitor *visit, void *context) {
  struct client *self = client;
  td_channel *channel = self->channel;
  ask_for_items(self);
  if (resp_read_count(channel, '*') < 0) return 0;
  resp_expect(channel, td_span_of("*2\r\n$4\r\nwork\r\n"));
  size_t count = (size_t)resp_read_count(channel, '*');
  if (count > self->load->batch) errx(EXIT_FAILURE, "Redis gave too many items");
  for (; self->held < count; self->held++) {
    resp_expect(channel, td_span_of("*2\r\n"));
    read_id(self, self->ids[self->held]);
    resp_expect(channel, td_span_of("*2\r\n$1\r\nd\r\n"));
    resp_expect_count(channel, '$', self->load->size);
    CHECK(td_channel_read(channel, self->buffer, self->load->size, &(size_t){0}, &error));
    resp_expect(channel, td_span_of("\r\n"));
    visit(context, self->buffer);
  }
  return count;
}

static size_t count_unconfirmed(void *client) {
  struct client *self = client;
  PUT_COMMAND(self, 0, "XPENDING", "work", "g", "-", "+", "1");
  return (size_t)resp_read_count(self->channel, '*');
}

const struct queue_peer queue_peer = {connect_to, push, pop, count_unconfirmed};
