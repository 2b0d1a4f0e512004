#include "client/lib/descriptors.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

// Peeking gets copies of the descriptors. The kernel drops those that the control buffer has no
// room for, so its length is exact.
void td_channel_peek_descriptors(td_channel *channel, int *out_descriptors, size_t count) {
  for (size_t i = 0; i < count; i++)
    out_descriptors[i] = -1;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(TD_MAX_PASSED * sizeof(int))];
  struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = CMSG_LEN(count * sizeof(int))};
  bool has_begun = channel->input_taken < channel->input.size;
  if (has_begun || channel->tls || !td_channel_is_open(channel) ||
      !td_await(channel->socket, POLLIN, channel->deadline, &channel->cancel) ||
      recvmsg(channel->socket, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC) <= 0)
    return;
  const struct cmsghdr *head = CMSG_FIRSTHDR(&message);
  if (head && head->cmsg_level == SOL_SOCKET && head->cmsg_type == SCM_RIGHTS)
    memcpy(out_descriptors, CMSG_DATA(head), head->cmsg_len - CMSG_LEN(0));
}
