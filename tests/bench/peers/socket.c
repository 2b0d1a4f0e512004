// The ceiling: blocking sockets, a thread for each, and nothing to parse. The server overwrites a
// bundle where it lies, so unlike the others it could show a reader half of two versions.
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "base/file.h"
#include "tests/bench/peers/check.h"
#include "tests/bench/peers/peer.h"

// It is also a send's answer. After 1 to 31 bytes, AMD's CPUs would copy the data much more slowly.
struct request {
  _Alignas(64) uint32_t is_send;
  uint32_t number;
  uint64_t size;
};

static struct slot {
  void *data;
  size_t size;
} slots[MAX_CONNECTIONS];

static bool get(int socket, void *data, size_t size) {
  size_t done;
  CHECK(td_read_fully(socket, TD_CURRENT_POSITION, data, size, &done, &error));
  return done == size;
}

static void put(int socket, const void *data, size_t size) {
  CHECK(td_write_fully(socket, TD_CURRENT_POSITION, data, size, &error));
}

static void *answer_all(void *argument) {
  int socket = *(int *)argument;
  free(argument);
  for (struct request request; get(socket, &request, sizeof request);) {
    struct slot *slot = &slots[request.number % MAX_CONNECTIONS];
    if (slot->size != request.size) {
      if (slot->data) munmap(slot->data, slot->size);
      *slot = (struct slot){map_memory(request.size), request.size};
    }
    if (!request.is_send)
      put(socket, slot->data, slot->size);
    else if (get(socket, slot->data, slot->size))
      put(socket, &request, sizeof request);
  }
  td_close(socket);
  return NULL;
}

static void serve(uint16_t port) {
  for (int listener = listen_on(port);;) {
    int *socket = malloc(sizeof *socket);
    pthread_t thread;
    if (!socket || (*socket = accept(listener, NULL, NULL)) < 0 ||
        pthread_create(&thread, NULL, answer_all, socket) != 0)
      err(EXIT_FAILURE, "accept");
    pthread_detach(thread);
  }
}

static void *connect_to(const char *host, uint16_t port) {
  int *socket = map_memory(sizeof *socket);
  *socket = dial(host, port);
  return socket;
}

static void send_bundle(void *client, const struct bundle *bundle) {
  int socket = *(int *)client;
  struct request request = {true, bundle->number, bundle->size};
  struct iovec parts[] = {{&request, sizeof request},
                          {(void *)bundle->tensors[0].data, bundle->size}};
  if (writev(socket, parts, 2) != (ssize_t)(sizeof request + bundle->size) ||
      !get(socket, &request, sizeof request))
    errx(EXIT_FAILURE, "the server hung up");
}

static void fetch_bundle(void *client, const struct bundle *bundle, uint8_t *buffer,
                         bool is_checked) {
  (void)is_checked;
  int socket = *(int *)client;
  put(socket, &(struct request){false, bundle->number, bundle->size}, sizeof(struct request));
  if (!get(socket, buffer, bundle->size)) errx(EXIT_FAILURE, "the server hung up");
}

const struct peer peer = {connect_to, send_bundle, fetch_bundle, NULL, serve};
