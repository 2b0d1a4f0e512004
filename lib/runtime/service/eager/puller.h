// A puller fetches a tensor from another task of a cluster, by calling Enqueue, or a method that
// answers as RecvTensor does. The daemon supplies the puller, because pulling needs sockets. Any
// thread may use it.
#ifndef TD_RUNTIME_SERVICE_EAGER_PULLER_H
#define TD_RUNTIME_SERVICE_EAGER_PULLER_H

#include <protobuf-c/protobuf-c.h>

#include "base/ip.h"
#include "base/span.h"
#include "tensord/tensor.h"

// Receives the outcome of a pull. The callback runs on an event loop, so it must be quick, and no
// lock of the puller is held. The tensor is borrowed, and is NULL if it is dead or the pull has
// failed.
typedef void td_pull_callback(void *subject, td_code code, td_tensor *tensor,
                              const td_error *cause);

// The puller copies all that a request points to, except for `method` and `subject`.
typedef struct td_pull_request {
  const char *address; // HOST:PORT, as the client's cluster gives it.
  td_ip origin;        // The client's own address.
  td_span device;      // A device of the task, which names the task in error messages.
  const char *method;  // In the form /SERVICE/METHOD.
  bool is_enqueue;     // The reply is an EnqueueResponse with one tensor.
  const ProtobufCMessage *message;
  td_code timeout_code; // The pull fails with this code if the task stops responding.
  td_pull_callback *done;
  void *subject;
} td_pull_request;

typedef struct td_puller td_puller;
typedef struct td_tensor_pull td_tensor_pull;

// Neither `start` nor `cancel` blocks or calls `done` directly, so the caller may hold a lock that
// `done` takes.
struct td_puller {
  // Either fails at once, or has `done` called exactly once. The pull is valid until `done`
  // returns.
  td_code (*start)(td_puller *puller, const td_pull_request *request, td_tensor_pull **out_pull,
                   td_error *error);
  // Makes the pull end soon with TD_CANCELLED, unless it is already ending. May be called
  // repeatedly.
  void (*cancel)(td_tensor_pull *pull);
};

#endif
