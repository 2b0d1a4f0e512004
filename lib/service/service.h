// What all of the daemon's sessions and calls share.
#ifndef TD_SERVICE_SERVICE_H
#define TD_SERVICE_SERVICE_H

#include "base/memory/pool.h"
#include "service/audit.h"
#include "service/metrics.h"
#include "tensord/store.h"

typedef struct td_service {
  td_pool *pool;
  td_store *store;
  td_metrics *metrics;
  struct td_following *following;
  struct td_directory *directory; // Reaches the connections; see service/clients/directory.h.
  uint64_t stall_timeout;         // In milliseconds.
  void (*warn)(void *logger, const char *text); // Writes a line of the log, on any thread.
  void *logger;
  td_audit audit;
  const struct td_extension *extension;

  // The rest is the extension's state, which the service only passes on.
  struct td_contexts *contexts;
  struct td_functions *functions;
  struct td_puller *puller;
  const struct td_environment *environment; // What every run may reach; a context adds its own.
  uint64_t order_timeout;                   // In milliseconds.
} td_service;

// A request of at most this size may draw on the pool's overdraft, and is quick to handle.
enum { TD_SMALL_REQUEST_SIZE = 16 << 10 };

static inline td_allocator *td_request_allocator(const td_service *service, uint64_t request_size) {
  return request_size <= TD_SMALL_REQUEST_SIZE ? td_pool_overdraft_allocator(service->pool)
                                               : td_pool_allocator(service->pool);
}

#endif
