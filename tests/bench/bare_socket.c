#include <err.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "tests/bench/bench.h"

enum { WARM_UP_ROUNDS = 3 };

static void connect_pair(int sockets[2]) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct sockaddr *generic = (struct sockaddr *)&address;
  socklen_t size = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockets[0] = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, generic, size) || listen(listener, 1) ||
      getsockname(listener, generic, &size) || connect(sockets[0], generic, size) ||
      (sockets[1] = accept(listener, NULL, NULL)) < 0)
    err(EXIT_FAILURE, "loopback");
  close(listener);
  for (int i = 0, on = 1; i < 2; i++)
    setsockopt(sockets[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

static void *map_warm(size_t size) {
  void *buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (buffer == MAP_FAILED) err(EXIT_FAILURE, "mmap");
  madvise(buffer, size, MADV_HUGEPAGE);
  return memset(buffer, 7, size);
}

static bool put(int socket, const void *data, size_t size) {
  return td_write_fully(socket, TD_CURRENT_POSITION, data, size, NULL) == TD_OK;
}

static bool get(int socket, void *data, size_t size) {
  size_t got;
  return td_read_fully(socket, TD_CURRENT_POSITION, data, size, &got, NULL) == TD_OK && got == size;
}

static void receive_all(int socket, size_t size) {
  void *buffer = map_warm(size);
  while (get(socket, buffer, size) && put(socket, "", 1)) {
  }
  _exit(EXIT_SUCCESS);
}

static void send_round(int socket, const void *buffer, size_t size) {
  char answer;
  if (!put(socket, buffer, size) || !get(socket, &answer, 1)) errx(EXIT_FAILURE, "the peer died");
}

double bare_socket_rate(size_t size, uint64_t milliseconds) {
  int sockets[2];
  connect_pair(sockets);
  pid_t receiver = fork();
  if (receiver < 0) err(EXIT_FAILURE, "fork");
  close(sockets[receiver ? 1 : 0]);
  if (receiver == 0) receive_all(sockets[1], size);

  void *buffer = map_warm(size);
  for (int i = 0; i < WARM_UP_ROUNDS; i++)
    send_round(sockets[0], buffer, size);
  uint64_t started = td_steady_now();
  uint64_t elapsed = 0;
  uint64_t rounds = 0;
  for (; elapsed < 1000 * milliseconds; rounds++, elapsed = td_steady_now() - started)
    send_round(sockets[0], buffer, size);

  close(sockets[0]);
  waitpid(receiver, NULL, 0);
  munmap(buffer, size);
  return (double)rounds * 1e6 / (double)elapsed;
}
