#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/un.h>

#include "base/numbers.h"
#include "tests/bench/peers/peer.h"

void *map_memory(size_t size) {
  size_t alignment = size >= 2 * TD_MIB ? 2 * TD_MIB : 1;
  uint8_t *memory =
      mmap(NULL, size + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) err(EXIT_FAILURE, "mmap");
  memory += -(uintptr_t)memory % alignment;
  if (alignment > 1) madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}

static int open_socket(void) {
  int opened = socket(AF_INET, SOCK_STREAM, 0);
  if (opened < 0 || setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0)
    err(EXIT_FAILURE, "socket");
  return opened;
}

static int dial_path(const char *path) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
  int dialled = socket(AF_UNIX, SOCK_STREAM, 0);
  if (dialled < 0 || connect(dialled, (struct sockaddr *)&address, sizeof address) != 0)
    err(EXIT_FAILURE, "%s", path);
  return dialled;
}

int dial(const char *host, uint16_t port) {
  if (*host == '/') return dial_path(host);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
  int dialled = open_socket();
  if (!inet_aton(host, &address.sin_addr) ||
      connect(dialled, (struct sockaddr *)&address, sizeof address) != 0)
    err(EXIT_FAILURE, "%s:%u", host, port);
  return dialled;
}

int listen_on(uint16_t port) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
  int listener = open_socket();
  if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
      listen(listener, MAX_CONNECTIONS) != 0)
    err(EXIT_FAILURE, "port %u", port);
  return listener;
}
