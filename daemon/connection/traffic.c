// A connection's reads and writes. The daemon makes the system calls itself, since libuv's streams
// cannot read into two places at once, and would queue writes without bound.
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "daemon/connection/internal.h"

enum {
  // A connection may read this much, and write this much, before the loop serves the others.
  TURN_SIZE = 1 << 20,
  LONE_TURN_SIZE = 4 << 20, // A loop's only connection gets longer turns, which save system calls.
  // A large tensor is often followed by another, whose data must be copied if it is read together
  // with its head.
  READ_AHEAD_SIZE = 4 << 10,
};

static size_t turn_size(const td_connection *self) {
  bool is_alone = LIST_FIRST(&self->group->open) == self && !LIST_NEXT(self, open_link);
  return is_alone ? LONE_TURN_SIZE : TURN_SIZE;
}

// Returns how much the link moved, and closes the connection if it failed for good.
static size_t moved(td_connection *self, ssize_t result, td_counter *counter) {
  if (result == TD_LINK_BROKEN) td_connection_close(self);
  if (result <= 0) return 0;
  td_count(counter, (size_t)result);
  self->stall = TD_NO_TIMEOUT;
  self->last_moved = uv_now(self->group->loop);
  return (size_t)result;
}

static size_t read_into(td_connection *self, struct iovec parts[2]) {
  ssize_t result = td_link_read(&self->link, parts);
  if (result == 0 && self->session) td_session_end_input(self->session);
  if (result == 0 && !self->session) td_connection_close(self);
  size_t size = moved(self, result, &self->peer.meter->bytes_received);
  self->bytes_received += size;
  self->grace -= td_min(self->grace, size);
  self->is_flowing |= size > 0;
  return size;
}

size_t td_connection_read_shared(td_connection *self) {
  return read_into(self, (struct iovec[]){{0}, {self->group->input, sizeof self->group->input}});
}

// read_once and write_once return the bytes moved, or 0 if another try would move nothing now.
static size_t read_once(td_connection *self) {
  struct iovec parts[2] = {{0}, {self->group->input, sizeof self->group->input}};
  parts[0].iov_base = td_session_window(self->session, &parts[0].iov_len);
  parts[0].iov_len = td_min(parts[0].iov_len, turn_size(self));
  bool is_large = parts[0].iov_len > sizeof self->group->input / 4;
  if (is_large || self->was_large) parts[1].iov_len = READ_AHEAD_SIZE;
  if (is_large || parts[0].iov_len == 0) self->was_large = is_large;
  size_t size = read_into(self, parts);
  size_t direct = td_min(size, parts[0].iov_len);
  if (direct > 0) td_session_receive(self->session, parts[0].iov_base, direct);
  td_pool_begin_burst(self->group->daemon->service.pool);
  if (size > direct) td_session_receive(self->session, parts[1].iov_base, size - direct);
  td_pool_end_burst();
  return size == parts[0].iov_len + parts[1].iov_len ? size : 0;
}

static size_t write_once(td_connection *self) {
  td_span spans[TD_OUTBOX_SPANS];
  td_session_output(self->session, spans);
  struct iovec parts[] = {{(void *)spans[0].data, spans[0].size},
                          {(void *)spans[1].data, td_min(spans[1].size, turn_size(self))}};
  size_t pinned = self->session->outbox.pinned;
  if (pinned) parts[1].iov_len = td_min(parts[1].iov_len, pinned);
  ssize_t result = td_loans_write(&self->group->loans, &self->loan, &self->link, parts, pinned > 0,
                                  &self->peer.meter->bytes_lent);
  size_t size = moved(self, result, &self->peer.meter->bytes_sent);
  self->bytes_sent += size;
  if (size > 0) td_session_wrote(self->session, size);
  return size == parts[0].iov_len + parts[1].iov_len ? size : 0;
}

static void take_turn(td_connection *self, unsigned want, size_t (*move_once)(td_connection *)) {
  for (size_t total = 0, size = 1;
       size > 0 && total < turn_size(self) && td_connection_wants(self, want); total += size)
    size = move_once(self);
}

void td_connection_read(td_connection *self) {
  take_turn(self, TD_WANTS_INPUT, read_once);
}

void td_connection_write(td_connection *self) {
  take_turn(self, TD_WANTS_OUTPUT, write_once);
}
