// The methods of tensord.v1.Store that are a Request in native frames. They run the same handlers.
#include "base/numbers.h"
#include "service/grpc/methods.h"
#include "service/requests.h"

enum { PIECE_SIZE = 1 << 20 }; // Of data, or of a metadata entry, in one message.

struct state {
  td_answer answer;
  td_span data;        // What the answer has given, and the outbox has not yet.
  size_t message_left; // The data that the message being written still lacks.
  Tensord__V1__WatchRequest resumption;
};

static td_code run(td_rpc *rpc) {
  struct state *self = rpc->state;
  // Every kind is a pointer to a message, in one union.
  Tensord__V1__Request request = TENSORD__V1__REQUEST__INIT;
  request.kind_case = (Tensord__V1__Request__KindCase)rpc->method->variant;
  request.fetch = rpc->request;
  td_code code = td_request_handle(&rpc->call, &request, &self->answer);
  if (code) td_answer_fini(&self->answer);
  return code;
}

static td_code reply_once(td_rpc *rpc) {
  TD_TRY(run(rpc));
  return td_rpc_reply(rpc, &rpc->call.reply.base);
}

// Small tensors in memory share a message. A device's chunk has its own, since the next may fail.
static td_code send_data(td_rpc *rpc) {
  struct state *self = rpc->state;
  td_answer *answer = &self->answer;
  td_error *error = &rpc->call.error;
  if (self->data.size == 0) {
    if (!td_answer_has_data(answer)) return TD_OK;
    if (td_answer_is_slow(answer) && !rpc->call.may_block) return TD_WOULD_BLOCK;
    TD_TRY(td_answer_next_data(answer, &self->data, error));
  }
  if (self->message_left == 0) {
    uint64_t later = td_answer_is_slow(answer) ? 0 : answer->selection.size - answer->size_sent;
    self->message_left = td_min(self->data.size + later, PIECE_SIZE);
    TD_TRY(td_outbox_begin_data_reply(rpc->outbox, self->message_left, error));
  }
  td_span piece = td_span_take(&self->data, td_min(self->data.size, self->message_left));
  self->message_left -= piece.size;
  TD_TRY(td_outbox_add_data(rpc->outbox, piece, error));
  return TD_HAS_MORE;
}

static td_code hold_share(td_rpc *rpc) {
  return td_call_sleep(&rpc->call, UINT64_MAX);
}

static td_code send_page(td_rpc *rpc) {
  td_answer *answer = &((struct state *)rpc->state)->answer;
  td_page page;
  td_answer_next_page(answer, PIECE_SIZE, &page);
  TD_TRY(td_rpc_reply(rpc, &page.reply.base));
  if (answer->is_described) rpc->handle = rpc->method->kind == TD_OP_SHARE ? hold_share : send_data;
  return TD_HAS_MORE;
}

static td_code describe(td_rpc *rpc) {
  TD_TRY(run(rpc));
  rpc->handle = send_page;
  return TD_HAS_MORE;
}

// Each reply is a request of its own, as in native frames.
static td_code watch(td_rpc *rpc) {
  struct state *self = rpc->state;
  Tensord__V1__WatchRequest *request = rpc->request;
  if (request->wait_ms == 0) request->wait_ms = -1;
  TD_TRY(reply_once(rpc));
  int64_t wait_ms = request->wait_ms;
  tensord__v1__watch_request__init(&self->resumption);
  self->resumption.wait_ms = wait_ms;
  self->resumption.resume = true;
  rpc->request = &self->resumption;
  td_call_end(&rpc->call, TD_OK);
  td_call_begin(&rpc->call, TD_OP_WATCH);
  return TD_HAS_MORE;
}

static void fini(td_rpc *rpc) {
  td_answer_fini(&((struct state *)rpc->state)->answer);
}

#define METHOD(name, KIND, handler, type)                                                          \
  {                                                                                                \
    name, TD_OP_##KIND, handler, &tensord__v1__##type##_request__descriptor,                       \
        .variant = TENSORD__V1__REQUEST__KIND_##KIND, .state_size = sizeof(struct state),          \
        .fini = fini                                                                               \
  }

const td_method td_store_request_methods[] = {
    METHOD("Fetch", FETCH, describe, fetch),
    METHOD("Stat", STAT, describe, fetch),
    METHOD("Take", TAKE, describe, fetch),
    METHOD("Map", MAP, describe, fetch),
    METHOD("Share", SHARE, describe, fetch),
    METHOD("Watch", WATCH, watch, watch),
    METHOD("List", LIST, reply_once, list),
    METHOD("Remove", REMOVE, reply_once, remove),
    METHOD("Copy", COPY, reply_once, copy),
    METHOD("Verify", VERIFY, reply_once, verify),
    METHOD("Devices", DEVICES, reply_once, devices),
    METHOD("Status", STATUS, reply_once, status),
    METHOD("RegisterFunction", REGISTER_FUNCTION, reply_once, register_function),
    METHOD("ImportGraph", IMPORT_GRAPH, reply_once, import_graph),
    METHOD("RemoveFunction", REMOVE_FUNCTION, reply_once, remove_function),
    METHOD("ListFunctions", LIST_FUNCTIONS, reply_once, list),
    METHOD("ListOps", LIST_OPS, reply_once, list),
    METHOD("Call", CALL, reply_once, call),
    {0},
};
