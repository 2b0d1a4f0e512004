// One gRPC call: it takes the request's bytes, runs its method, and fills an outbox with replies.
// It knows nothing of HTTP/2, or of other calls.
#ifndef TD_SERVICE_GRPC_RPC_H
#define TD_SERVICE_GRPC_RPC_H

#include "service/call.h"
#include "service/clients/activity.h"
#include "store/store.h"
#include "wire/grpc.h"
#include "wire/outbox.h"

typedef struct td_rpc td_rpc;

// A handler may return TD_WOULD_BLOCK, TD_WOULD_WAIT or TD_HAS_MORE. It may first name another as
// the rpc's `handle`, to go on in its place.
typedef td_code td_rpc_handler(td_rpc *rpc);

// How a method takes its request messages.
typedef struct td_intake {
  td_code (*begin)(td_rpc *rpc, uint64_t size);
  // Takes all of `piece`, unless it fails. After TD_WOULD_BLOCK it is called with an empty one.
  td_code (*feed)(td_rpc *rpc, td_span *piece);
  td_code (*end)(td_rpc *rpc); // Optional. It may return TD_WOULD_BLOCK too.
  // Whether each op lies whole in one message, so that the call's decoder knows what comes next.
  bool has_whole_ops;
} td_intake;

typedef enum td_requests {
  TD_ONE_REQUEST,   // The handler runs once the client has sent one request and closed its side.
  TD_MANY_REQUESTS, // The handler runs once the client has sent any number and closed its side.
  TD_CONVERSATION,  // The handler runs after each request.
} td_requests;

// A table of these ends with an entry that has no name.
typedef struct td_method {
  const char *name;
  td_op_kind kind;
  td_rpc_handler *handle;
  // The request's type, to have it unpacked into the rpc's `request`; or an intake; or neither, to
  // have its bytes left in the rpc's `message`.
  const ProtobufCMessageDescriptor *request;
  const td_intake *intake;
  td_requests requests;
  td_access action;
  // Whether the handler checks each name that it touches. If not, a caller needs every name.
  bool checks_names;
  // Optional: answers a caller that has no token and is not admitted, whose request is never read.
  td_rpc_handler *answer_stranger;
  int variant;               // For a handler that serves several methods.
  size_t state_size;         // Of the rpc's `state`, which starts zeroed.
  void (*fini)(td_rpc *rpc); // Optional. It is called however the call ends.
  void (*rest)(td_rpc *rpc); // Optional: a conversation has answered all that has reached it.
  // Optional: adds what the rpc's state has, for a list of clients.
  void (*find_parts)(const td_rpc *rpc, td_call_parts *parts);
} td_method;

typedef enum td_rpc_need {
  TD_NEEDS_INPUT,
  TD_NEEDS_REQUEST, // A conversation is between two requests.
  TD_NEEDS_ROOM,    // The outbox is full.
  TD_NEEDS_WORK,
  TD_NEEDS_WAKING,  // The call waits for its waker or its deadline.
  TD_NEEDS_NOTHING, // The call is over, and `code` has its result.
} td_rpc_need;

struct td_rpc {
  td_call call;
  const td_method *method;
  td_rpc_handler *handle;
  void *request;
  void *state;
  td_outbox *outbox;
  // A conversation's handler may set this, on td_steady_now's clock. If no request has begun by
  // then, or the client closes its side first, the handler is run without a request.
  uint64_t idle_deadline;
  td_code code; // The result, once the rpc is over. The call's error has the cause.

  enum {
    TD_RPC_PREFIX,
    TD_RPC_ROOM,
    TD_RPC_BODY,
    TD_RPC_INFLATE,
    TD_RPC_END,
    TD_RPC_HANDLE,
    TD_RPC_OVER
  } step;
  td_grpc_encoding encoding;
  uint8_t prefix[TD_GRPC_PREFIX_SIZE];
  uint8_t prefix_size;
  bool has_request;
  uint64_t left; // The bytes of the current message that are still to come.
  td_bytes message;
  td_bytes compressed;
};

// Set `call`, with td_call_init, and `outbox` first. `state` has the method's state_size.
TD_MUST_USE td_code td_rpc_start(td_rpc *rpc, const td_method *method, td_span encoding,
                                 void *state);

// On the loop: takes what it can off `input`. `is_last` says that nothing follows that.
td_rpc_need td_rpc_advance(td_rpc *rpc, td_span *input, bool is_last);

// Returns when to advance the rpc again although nothing has come, on td_steady_now's clock.
uint64_t td_rpc_wake_time(const td_rpc *rpc, td_rpc_need need);

// The final place of the next input, if that is known. See td_decoder_window.
void *td_rpc_window(td_rpc *rpc, size_t *out_size);

// Does the work of TD_NEEDS_WORK, on a worker. Then advance the rpc again.
void td_rpc_work(td_rpc *rpc);

// Ends the call, and frees all that it holds but the outbox. Does nothing if it is over already.
void td_rpc_end(td_rpc *rpc, td_code code);

// For handlers: queues one message.
TD_MUST_USE static inline td_code td_rpc_reply(td_rpc *rpc, const ProtobufCMessage *message) {
  return td_outbox_add_message(rpc->outbox, message, &rpc->call.error);
}

// Queues the message that is `head` and then `body`, and returns TD_HAS_MORE. The body must last
// until `next` is called, which goes on in the handler's place; NULL stands for one that succeeds.
TD_MUST_USE td_code td_rpc_reply_with(td_rpc *rpc, td_span head, td_span body,
                                      td_rpc_handler *next);

#endif
