#include "tests/bench/peers/resp.h"

#include "base/clock.h"
#include "tests/bench/peers/check.h"
#include "tests/bench/peers/peer.h"

enum { LINE_SIZE = 24 };

void *resp_connect(const char *host, uint16_t port) {
  td_channel *channel = map_memory(sizeof *channel);
  td_channel_init(channel);
  td_channel_open(channel, dial(host, port), NULL);
  channel->deadline = TD_NO_DEADLINE;
  return channel;
}

static void put(td_channel *channel, const void *data, size_t size) {
  CHECK(td_channel_write(channel, data, size, &error));
}

// Makes a line such as "$12\r\n" at the end of `room`.
static td_span count_line(char room[LINE_SIZE], char kind, size_t count) {
  char *at = room + LINE_SIZE;
  *--at = '\n';
  *--at = '\r';
  for (; count > 0; count /= 10)
    *--at = (char)('0' + count % 10);
  *--at = kind;
  return (td_span){(uint8_t *)at, (size_t)(room + LINE_SIZE - at)};
}

void resp_put_count(td_channel *channel, char kind, size_t count) {
  td_span line = count_line((char[LINE_SIZE]){0}, kind, count);
  put(channel, line.data, line.size);
}

void resp_put_string(td_channel *channel, const void *data, size_t size) {
  resp_put_count(channel, '$', size);
  put(channel, data, size);
  put(channel, "\r\n", 2);
}

// The first byte is taken alone, since an error may be shorter than what is expected.
void resp_expect(td_channel *channel, td_span text) {
  for (size_t size = 1; text.size > 0; size = text.size) {
    const uint8_t *taken;
    CHECK(td_channel_take(channel, size, &taken, &error));
    if (!td_span_equals((td_span){taken, size}, td_span_take(&text, size)))
      errx(EXIT_FAILURE, "Redis gave another answer than was expected");
  }
}

void resp_expect_count(td_channel *channel, char kind, size_t count) {
  resp_expect(channel, count_line((char[LINE_SIZE]){0}, kind, count));
}

long resp_read_count(td_channel *channel, char kind) {
  const uint8_t *taken;
  CHECK(td_channel_take(channel, 2, &taken, &error));
  if (taken[0] != (uint8_t)kind) errx(EXIT_FAILURE, "Redis gave another answer than was expected");
  bool is_negative = taken[1] == '-';
  long count = 0;
  for (uint8_t next = is_negative ? '0' : taken[1]; next != '\r'; next = *taken) {
    count = 10 * count + (next - '0');
    CHECK(td_channel_take(channel, 1, &taken, &error));
  }
  CHECK(td_channel_take(channel, 1, &taken, &error));
  return is_negative ? -count : count;
}
