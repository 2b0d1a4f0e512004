#include "client/lib/channel.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "net/tcp.h"

enum { LARGEST_COPY = 8 << 10, READ_SIZE = 32 << 10 };

void td_channel_init(td_channel *channel) {
  memset(channel, 0, offsetof(td_channel, output));
  channel->socket = -1;
  pthread_mutex_init(&channel->socket_lock, NULL);
}

void td_channel_fini(td_channel *channel) {
  td_channel_close(channel);
  pthread_mutex_destroy(&channel->socket_lock);
  td_bytes_fini(&channel->input);
}

static void replace_socket(td_channel *channel, int socket) {
  pthread_mutex_lock(&channel->socket_lock);
  if (td_channel_is_open(channel)) close(channel->socket);
  channel->socket = socket;
  pthread_mutex_unlock(&channel->socket_lock);
}

void td_channel_open(td_channel *channel, int socket, td_tls_client *tls) {
  td_channel_abandon(channel);
  replace_socket(channel, socket);
  channel->tls = tls;
  channel->has_slices = channel->is_wide = false;
}

void td_channel_close(td_channel *channel) {
  td_tls_client_destroy(channel->tls);
  replace_socket(channel, -1);
  channel->tls = NULL;
  channel->output_size = 0;
}

void td_channel_abandon(td_channel *channel) {
  td_channel_close(channel);
  channel->input_taken = channel->input.size;
}

// Closing alone would not hang up while a forked child has the socket too, and the daemon would
// keep other takers off a version that nobody is taking.
void td_channel_hang_up(td_channel *channel) {
  if (td_channel_is_open(channel)) shutdown(channel->socket, SHUT_RDWR);
  td_channel_close(channel);
}

void td_channel_interrupt(td_channel *channel) {
  channel->cancel.is_interrupted = true;
  pthread_mutex_lock(&channel->socket_lock);
  if (td_channel_is_open(channel)) shutdown(channel->socket, SHUT_RDWR);
  pthread_mutex_unlock(&channel->socket_lock);
}

static td_code close_on_failure(td_channel *channel, td_code code) {
  if (code) td_channel_hang_up(channel);
  return code;
}

static td_code fail_waiting(const td_channel *channel, td_error *error) {
  td_code code = td_fail(error, TD_DEADLINE_EXCEEDED, "timed out waiting for the daemon");
  return td_cancel_blame(&channel->cancel, code, error);
}

td_code td_channel_check_time(td_channel *channel, td_error *error) {
  bool is_over = td_cancel_poll(&channel->cancel, false) || td_steady_now() >= channel->deadline;
  return is_over ? fail_waiting(channel, error) : TD_OK;
}

static td_code check_open(const td_channel *channel, td_error *error) {
  return td_channel_is_open(channel) ? TD_OK
                                     : td_fail_lost("it ended during an earlier request", error);
}

// Reads what has arrived, which may be nothing.
static td_code receive_some(td_channel *channel, void *data, size_t capacity, bool may_block,
                            size_t *out_size, td_error *error) {
  return channel->tls
             ? td_tls_client_receive(channel->tls, data, capacity, may_block, out_size, error)
             : td_socket_receive(channel->socket, data, capacity, may_block, out_size, error);
}

static bool await_input(td_channel *channel) {
  return (channel->tls && td_tls_client_has_input(channel->tls)) ||
         td_await(channel->socket, POLLIN, channel->deadline, &channel->cancel);
}

// Reads at least one byte. A blocking read gives up after a slice, so that we can look at the
// deadline. That saves the system call that polling first would add to every reply.
static td_code receive(td_channel *channel, void *data, size_t capacity, size_t *out_size,
                       td_error *error) {
  TD_TRY(check_open(channel, error));
  bool needs_slices = channel->deadline != TD_NO_DEADLINE || channel->cancel.check;
  if (needs_slices && !channel->has_slices) {
    struct timeval slice = {.tv_usec = TD_SLICE_MICROSECONDS};
    channel->has_slices =
        setsockopt(channel->socket, SOL_SOCKET, SO_RCVTIMEO, &slice, sizeof slice) == 0;
  }
  for (bool was_idle = false; !td_cancel_poll(&channel->cancel, was_idle); was_idle = true) {
    bool is_near = channel->deadline != TD_NO_DEADLINE &&
                   td_steady_now() + 2 * (uint64_t)TD_SLICE_MICROSECONDS > channel->deadline;
    bool may_block = !is_near && (channel->has_slices || !needs_slices);
    if (!may_block && !await_input(channel)) break;
    TD_TRY(receive_some(channel, data, capacity, may_block, out_size, error));
    if (*out_size > 0) return TD_OK;
  }
  return fail_waiting(channel, error);
}

static size_t buffered(const td_channel *channel) {
  return channel->input.size - channel->input_taken;
}

// Reads once into the buffer. If `wanted` is 0, it does not wait; otherwise it makes room for that
// many more bytes, and waits for the first.
static td_code fill(td_channel *channel, size_t wanted, size_t *out_size, td_error *error) {
  td_bytes *input = &channel->input;
  if (channel->input_taken > 0 && channel->input_taken >= buffered(channel)) {
    input->size = buffered(channel);
    memmove(input->data, input->data + channel->input_taken, input->size);
    channel->input_taken = 0;
  }
  size_t room = td_max(wanted, READ_SIZE);
  TD_TRY(td_bytes_reserve(input, room, error));
  uint8_t *end = input->data + input->size;
  TD_TRY(wanted ? receive(channel, end, room, out_size, error)
                : receive_some(channel, end, room, false, out_size, error));
  input->size += *out_size;
  return TD_OK;
}

td_code td_channel_look(td_channel *channel, bool *out_has_input, td_error *error) {
  td_code code = buffered(channel) > 0 ? TD_OK : fill(channel, 0, &(size_t){0}, error);
  *out_has_input = buffered(channel) > 0;
  return close_on_failure(channel, code);
}

static td_code await_room(td_channel *channel, td_error *error) {
  if (!channel->is_wide) channel->is_wide = td_tcp_grow_send_buffer(channel->socket);
  int events = td_await(channel->socket, POLLIN | POLLOUT, channel->deadline, &channel->cancel);
  if (events == 0) return fail_waiting(channel, error);
  return events & POLLIN ? fill(channel, 0, &(size_t){0}, error) : TD_OK;
}

// Takes in what a peer sent before it hung up, which may say why. Returns the better explanation.
static td_code salvage(td_channel *channel, td_code code, td_error *error) {
  td_error cause;
  td_code last = TD_OK;
  for (size_t size = 1; size > 0 && last == TD_OK;)
    last = fill(channel, 0, &size, &cause);
  return last == TD_UNAUTHENTICATED ? td_fail(error, last, "%s", cause.message) : code;
}

static void advance(td_channel *channel, struct iovec parts[2], size_t size) {
  channel->written += size;
  for (struct iovec *part = parts; part < parts + 2 && size > 0; part++) {
    size_t done = td_min(size, part->iov_len);
    *part = (struct iovec){(char *)part->iov_base + done, part->iov_len - done};
    size -= done;
  }
}

static td_code send_all(td_channel *channel, struct iovec parts[2], td_error *error) {
  size_t count = parts[1].iov_len > 0 ? 2 : 1;
  for (;;) {
    size_t size;
    td_code code = channel->tls
                       ? td_tls_client_send(channel->tls, parts, count, &size, error)
                       : td_socket_send(channel->socket, parts, count, false, &size, error);
    advance(channel, parts, size);
    if (code || parts[0].iov_len + parts[1].iov_len == 0) return code;
    TD_TRY(await_room(channel, error));
  }
}

// Writes what has gathered, and then `data`.
static td_code transmit(td_channel *channel, const void *data, size_t size, td_error *error) {
  struct iovec parts[] = {{channel->output, channel->output_size}, {(void *)data, size}};
  channel->output_size = 0;
  td_code code = send_all(channel, parts, error);
  if (code == TD_UNAVAILABLE) code = salvage(channel, code, error);
  return close_on_failure(channel, code);
}

td_code td_channel_flush(td_channel *channel, td_error *error) {
  return channel->output_size > 0 ? transmit(channel, NULL, 0, error) : TD_OK;
}

td_code td_channel_write(td_channel *channel, const void *data, size_t size, td_error *error) {
  if (size > LARGEST_COPY || size > sizeof channel->output - channel->output_size)
    return transmit(channel, data, size, error);
  memcpy(channel->output + channel->output_size, data, size);
  channel->output_size += size;
  return TD_OK;
}

// A flush that fails may still have brought in what we wait for. Inlined, this would slow the many
// takes that need no wait.
__attribute__((noinline)) static td_code await_buffered(td_channel *channel, size_t size,
                                                        td_error *error) {
  td_code code = td_channel_flush(channel, error);
  while (code == TD_OK && buffered(channel) < size)
    code = fill(channel, size - buffered(channel), &(size_t){0}, error);
  if (buffered(channel) >= size) return TD_OK;
  code = close_on_failure(channel, td_failure(code));
  td_channel_abandon(channel);
  return code;
}

td_code td_channel_take(td_channel *channel, size_t size, const uint8_t **out_data,
                        td_error *error) {
  if (buffered(channel) < size) TD_TRY(await_buffered(channel, size, error));
  *out_data = channel->input.data + channel->input_taken;
  channel->input_taken += size;
  return TD_OK;
}

td_code td_channel_read(td_channel *channel, void *data, size_t size, size_t *out_done,
                        td_error *error) {
  *out_done = 0;
  size_t done = size <= LARGEST_COPY ? size : td_min(size, buffered(channel));
  if (done > 0) {
    const uint8_t *taken;
    TD_TRY(td_channel_take(channel, done, &taken, error));
    memcpy(data, taken, done);
  }
  *out_done = done;
  if (done < size) TD_TRY(td_channel_flush(channel, error));
  for (size_t received; done < size; *out_done = done += received)
    TD_TRY(close_on_failure(channel,
                            receive(channel, (char *)data + done, size - done, &received, error)));
  return TD_OK;
}
