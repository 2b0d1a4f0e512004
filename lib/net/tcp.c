#include "net/tcp.h"

#include <limits.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <unistd.h>

#include "base/numbers.h"

enum { FAR_MICROSECONDS = 1000 }; // With a shorter round trip, the usual 4 MiB fills any link.

void td_socket_set(int socket, int level, int name, uint64_t value) {
  setsockopt(socket, level, name, &(int){(int)td_min(value, INT_MAX)}, sizeof(int));
}

// Loopback has no congestion to control, and a system's BBR would only spend time on pacing. Reno
// does the least work, and every user may choose it.
void td_tcp_set_congestion_control(int socket, td_ip ip) {
  static const char plainest[] = "reno";
  if (td_ip_is_loopback(ip))
    setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, plainest, sizeof plainest - 1);
}

static uint64_t send_buffer_of(int socket) {
  int size = 0;
  getsockopt(socket, SOL_SOCKET, SO_SNDBUF, &size, &(socklen_t){sizeof size});
  return (uint64_t)size;
}

// The largest send buffer is twice net.core.wmem_max, which the system service may not read.
// Setting SO_SNDBUF cannot be undone, so this function tries it on a spare socket.
static uint64_t largest_send_buffer(void) {
  int spare = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (spare < 0) return 0;
  td_socket_set(spare, SOL_SOCKET, SO_SNDBUF, INT_MAX);
  uint64_t size = send_buffer_of(spare);
  close(spare);
  return size;
}

// Linux keeps the buffer above twice the congestion window, until the buffer reaches
// net.ipv4.tcp_wmem. Setting a size any sooner would stop that growth, perhaps at a smaller size.
bool td_tcp_grow_send_buffer(int socket) {
  struct tcp_info info = {0};
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0 ||
      info.tcpi_min_rtt < FAR_MICROSECONDS)
    return true;
  uint64_t size = send_buffer_of(socket);
  if (size >= (uint64_t)info.tcpi_snd_cwnd * info.tcpi_snd_mss) return false;
  if (largest_send_buffer() > size) td_socket_set(socket, SOL_SOCKET, SO_SNDBUF, INT_MAX);
  return true;
}

// Linux grows the buffer only as it is read, and SO_RCVBUF is capped at a far smaller size. But it
// also grows the buffer to hold the low-water mark, and does not shrink it when that is lowered.
void td_tcp_grow_receive_buffer(int socket, uint64_t size) {
  td_socket_set(socket, SOL_SOCKET, SO_RCVLOWAT, size);
  td_socket_set(socket, SOL_SOCKET, SO_RCVLOWAT, 1);
}
