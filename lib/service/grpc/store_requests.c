// The methods of tensord.v1.Store that are a Request in native frames. They run the same handlers.
#include "service/grpc/methods.h"
#include "service/requests.h"

struct state {
  td_answer answer;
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

static td_code stay_open(td_rpc *rpc) {
  return td_call_sleep(&rpc->call, UINT64_MAX);
}

static td_code await_end_of_lease(td_rpc *rpc) {
  return td_party_holds_items(rpc->call.party) ? stay_open(rpc) : TD_OK;
}

// A share, and a take that is to be confirmed, hold their version until the call is cancelled. A
// pop holds its items so too, but ends by itself once it has none.
static td_code pump(td_rpc *rpc) {
  static const td_framing framing = {td_outbox_begin_data_reply, 1 << 20, false};
  td_answer *answer = &((struct state *)rpc->state)->answer;
  TD_TRY(td_answer_pump(answer, &rpc->call, &framing, rpc->outbox));
  bool has_lease = rpc->call.party;
  if (rpc->method->kind != TD_OP_SHARE && !has_lease && !answer->awaits_confirmation) return TD_OK;
  td_answer_fini(answer);
  rpc->call.awaited = NULL;
  rpc->handle = has_lease ? await_end_of_lease : stay_open;
  return TD_HAS_MORE;
}

static td_code reply(td_rpc *rpc) {
  TD_TRY(run(rpc));
  if (!td_answer_has_begun(&((struct state *)rpc->state)->answer))
    return td_rpc_reply(rpc, &rpc->call.reply.base);
  rpc->handle = pump;
  return TD_HAS_MORE;
}

// Each reply is a request of its own, as in native frames.
static td_code watch(td_rpc *rpc) {
  struct state *self = rpc->state;
  Tensord__V1__WatchRequest *request = rpc->request;
  if (request->wait_ms == 0) request->wait_ms = -1;
  // A watch that always has news never waits, and must notice a reload all the same.
  if (!rpc->call.may_block) TD_TRY(td_call_admit(&rpc->call));
  TD_TRY(reply(rpc));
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

static void find_parts(const td_rpc *rpc, td_call_parts *parts) {
  parts->request = rpc->request;
  parts->answer = &((const struct state *)rpc->state)->answer;
}

#define METHOD(KIND, field, type, name, ...)                                                       \
  {name,                                                                                           \
   TD_OP_##KIND,                                                                                   \
   TD_OP_##KIND == TD_OP_WATCH ? watch : reply,                                                    \
   &tensord__v1__##type##__descriptor,                                                             \
   .checks_names = true,                                                                           \
   .variant = TENSORD__V1__REQUEST__KIND_##KIND,                                                   \
   .state_size = sizeof(struct state),                                                             \
   .find_parts = find_parts,                                                                       \
   .fini = fini},

const td_method td_store_request_methods[] = {TD_REQUESTS(METHOD){0}};
