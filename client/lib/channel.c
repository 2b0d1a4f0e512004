#include "client/lib/channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "client/lib/dial.h"

enum {
  LARGEST_COPY = 8 << 10,
  READ_SIZE = 32 << 10,
  // A blocking read gives up after this long, so that we can look at the deadline. That saves the
  // system call that polling first would add to every reply.
  SLICE_MICROSECONDS = 250000,
};

void td_channel_init(td_channel *channel, int socket) {
  channel->socket = socket;
  channel->deadline = TD_NO_DEADLINE;
  channel->input = (td_bytes){0};
  channel->input_taken = 0;
  channel->transmissions = 0;
  channel->output_size = 0;
  channel->has_slices = false;
}

void td_channel_fini(td_channel *channel) {
  td_channel_close(channel);
  td_bytes_fini(&channel->input);
}

void td_channel_close(td_channel *channel) {
  if (channel->socket >= 0) close(channel->socket);
  channel->socket = -1;
  channel->output_size = 0;
}

static td_code fail_lost(td_channel *channel, int errnum, td_error *error) {
  td_error_set(error, "the connection to the daemon was lost: %s",
               errnum ? strerror(errnum) : "it hung up");
  td_channel_close(channel);
  return TD_UNAVAILABLE;
}

static td_code fail_late(td_channel *channel, td_error *error) {
  td_channel_close(channel);
  return td_fail(error, TD_DEADLINE_EXCEEDED, "timed out waiting for the daemon");
}

// Reads at least one byte.
static td_code receive(td_channel *channel, void *data, size_t capacity, size_t *out_size,
                       td_error *error) {
  if (channel->socket < 0) return fail_lost(channel, ENOTCONN, error);
  if (channel->deadline != TD_NO_DEADLINE && !channel->has_slices) {
    struct timeval slice = {.tv_usec = SLICE_MICROSECONDS};
    channel->has_slices =
        setsockopt(channel->socket, SOL_SOCKET, SO_RCVTIMEO, &slice, sizeof slice) == 0;
  }
  for (;;) {
    bool is_near = channel->deadline != TD_NO_DEADLINE &&
                   td_steady_now() + 2 * (uint64_t)SLICE_MICROSECONDS > channel->deadline;
    if (is_near && !td_await(channel->socket, POLLIN, channel->deadline))
      return fail_late(channel, error);
    ssize_t size = recv(channel->socket, data, capacity, 0);
    *out_size = (size_t)size;
    if (size > 0) return TD_OK;
    if (size == 0 || (errno != EAGAIN && errno != EINTR))
      return fail_lost(channel, size ? errno : 0, error);
  }
}

static size_t buffered(const td_channel *channel) {
  return channel->input.size - channel->input_taken;
}

// Reads once into the buffer, with room for at least `wanted` more bytes.
static td_code fill(td_channel *channel, size_t wanted, td_error *error) {
  td_bytes *input = &channel->input;
  if (channel->input_taken > 0 && channel->input_taken >= buffered(channel)) {
    input->size = buffered(channel);
    memmove(input->data, input->data + channel->input_taken, input->size);
    channel->input_taken = 0;
  }
  size_t size = td_max(wanted, READ_SIZE);
  if (td_bytes_reserve(input, size, error)) {
    td_channel_close(channel);
    return TD_RESOURCE_EXHAUSTED;
  }
  TD_TRY(receive(channel, input->data + input->size, size, &size, error));
  input->size += size;
  return TD_OK;
}

static td_code await_room(td_channel *channel, td_error *error) {
  int events = td_await(channel->socket, POLLIN | POLLOUT, channel->deadline);
  if (events == 0) return fail_late(channel, error);
  return events & POLLIN ? fill(channel, 0, error) : TD_OK;
}

static bool is_readable(const td_channel *channel) {
  struct pollfd watched = {.fd = channel->socket, .events = POLLIN};
  return poll(&watched, 1, 0) > 0 && (watched.revents & POLLIN);
}

bool td_channel_has_input(const td_channel *channel) {
  return buffered(channel) > 0 || is_readable(channel);
}

// The peer may have said why it hung up.
static td_code fail_writing(td_channel *channel, int errnum, td_error *error) {
  if (is_readable(channel)) fill(channel, 0, NULL);
  return fail_lost(channel, errnum, error);
}

// Writes what has gathered, and then `data`.
static td_code transmit(td_channel *channel, const void *data, size_t size, td_error *error) {
  struct iovec parts[] = {{channel->output, channel->output_size}, {(void *)data, size}};
  channel->output_size = 0;
  channel->transmissions++;
  while (parts[0].iov_len + parts[1].iov_len > 0) {
    int flags = MSG_NOSIGNAL | MSG_DONTWAIT;
    ssize_t result =
        size ? sendmsg(channel->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, flags)
             : send(channel->socket, parts[0].iov_base, parts[0].iov_len, flags);
    if (result < 0 && errno != EAGAIN && errno != EINTR) return fail_writing(channel, errno, error);
    size_t left = result < 0 ? 0 : (size_t)result;
    for (struct iovec *part = parts; part < parts + 2 && left > 0; part++) {
      size_t written = td_min(left, part->iov_len);
      *part = (struct iovec){(char *)part->iov_base + written, part->iov_len - written};
      left -= written;
    }
    if (parts[0].iov_len + parts[1].iov_len > 0) TD_TRY(await_room(channel, error));
  }
  return TD_OK;
}

td_code td_channel_flush(td_channel *channel, td_error *error) {
  return transmit(channel, NULL, 0, error);
}

td_code td_channel_write(td_channel *channel, const void *data, size_t size, td_error *error) {
  if (size > LARGEST_COPY || size > sizeof channel->output - channel->output_size)
    return transmit(channel, data, size, error);
  memcpy(channel->output + channel->output_size, data, size);
  channel->output_size += size;
  return TD_OK;
}

static td_code await_buffered(td_channel *channel, size_t size, td_error *error) {
  TD_TRY(td_channel_flush(channel, error));
  while (buffered(channel) < size)
    TD_TRY(fill(channel, size - buffered(channel), error));
  return TD_OK;
}

td_code td_channel_take(td_channel *channel, size_t size, const uint8_t **out_data,
                        td_error *error) {
  if (buffered(channel) < size) TD_TRY(await_buffered(channel, size, error));
  *out_data = channel->input.data + channel->input_taken;
  channel->input_taken += size;
  return TD_OK;
}

td_code td_channel_read(td_channel *channel, void *data, size_t size, td_error *error) {
  size_t done = size <= LARGEST_COPY ? size : td_min(size, buffered(channel));
  if (done > 0) {
    TD_TRY(await_buffered(channel, done, error));
    memcpy(data, channel->input.data + channel->input_taken, done);
    channel->input_taken += done;
  }
  if (done < size) TD_TRY(td_channel_flush(channel, error));
  for (size_t received; done < size; done += received)
    TD_TRY(receive(channel, (char *)data + done, size - done, &received, error));
  return TD_OK;
}
