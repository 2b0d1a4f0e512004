// Usage: delay INTERFACE MICROSECONDS
//
// Makes a TUN interface that hands back each IPv4 packet that much later, with its two addresses
// swapped, which leaves its checksums right. So a program that connects to the interface's far
// address reaches this host. Unlike a relay of streams, this delays TCP's acknowledgements too.
#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"

enum { CAPACITY = 1024 }; // More than TCP's largest window. Beyond it, the kernel's queue fills.

static struct packet {
  uint64_t due;
  size_t size;
  union {
    struct iphdr header;
    uint8_t bytes[IP_MAXPACKET];
  };
} packets[CAPACITY];

static int open_interface(const char *name) {
  struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};
  snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
  int tun = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  if (tun < 0 || ioctl(tun, TUNSETIFF, &request) != 0) err(EXIT_FAILURE, "/dev/net/tun");
  return tun;
}

static bool take(int tun, struct packet *packet, uint64_t delay) {
  ssize_t size = read(tun, packet->bytes, sizeof packet->bytes);
  if (size < (ssize_t)sizeof packet->header || packet->header.version != IPVERSION) return false;
  uint32_t source = packet->header.saddr;
  packet->header.saddr = packet->header.daddr;
  packet->header.daddr = source;
  packet->size = (size_t)size;
  packet->due = td_steady_now() + delay;
  return true;
}

int main(int argc, char **argv) {
  if (argc != 3) errx(EXIT_FAILURE, "usage: delay INTERFACE MICROSECONDS");
  int tun = open_interface(argv[1]);
  uint64_t delay = strtoull(argv[2], NULL, 10) % 1000000;
  puts("ready");
  fflush(stdout);
  for (uint64_t taken = 0, given = 0;;) {
    const struct packet *next = &packets[given % CAPACITY];
    bool has_room = taken - given < CAPACITY;
    uint64_t now = td_steady_now();
    if (given < taken && next->due <= now) {
      if (write(tun, next->bytes, next->size) < 0) err(EXIT_FAILURE, "write");
      given++;
    } else if (has_room && take(tun, &packets[taken % CAPACITY], delay)) {
      taken++;
    } else {
      struct timespec wait = {0, given < taken ? (long)(next->due - now) * 1000 : 0};
      ppoll(&(struct pollfd){tun, has_room ? POLLIN : 0, 0}, 1, given < taken ? &wait : NULL, NULL);
    }
  }
}
