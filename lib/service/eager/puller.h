// Pulling a tensor from another task of a cluster, by its RecvTensor. The daemon supplies the
// puller, since that takes sockets. Any thread may use it.
#ifndef TD_SERVICE_EAGER_PULLER_H
#define TD_SERVICE_EAGER_PULLER_H

#include "base/ip.h"
#include "tensord/tensor.h"

// It is called with no lock of the puller's held, on an event loop, so it must be quick. The tensor
// is borrowed, and NULL if it is dead or the pull has failed.
typedef void td_pull_callback(void *subject, td_code code, td_tensor *tensor,
                              const td_error *cause);

// The texts are copied.
typedef struct td_pull_request {
  const char *address; // HOST:PORT, as the client's cluster has it.
  td_ip origin;        // Where that client came from.
  int64_t step_id;
  const char *key;
  td_pull_callback *done;
  void *subject;
} td_pull_request;

typedef struct td_puller td_puller;
typedef struct td_tensor_pull td_tensor_pull;

// Neither blocks, or calls `done` itself, so the caller may hold a lock that `done` takes.
struct td_puller {
  // Either fails at once, or has `done` called exactly once. The pull lasts until that returns.
  td_code (*start)(td_puller *puller, const td_pull_request *request, td_tensor_pull **out_pull,
                   td_error *error);
  // Has it end soon with TD_CANCELLED, unless it is ending already. It may be repeated.
  void (*cancel)(td_tensor_pull *pull);
};

#endif
