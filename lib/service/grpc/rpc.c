#include "service/grpc/rpc.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/limits.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "service/authorize.h"

// The intake of a method that has none of its own.

static td_code reserve(td_rpc *rpc, td_bytes *bytes, uint64_t size) {
  bytes->allocator = td_request_allocator(rpc->call.service, size);
  td_code code = td_bytes_reserve(bytes, size, &rpc->call.error);
  return code ? td_wrap(&rpc->call.error, code, "cannot hold the request") : TD_OK;
}

static td_code append(td_rpc *rpc, td_bytes *bytes, td_span *piece) {
  td_span all = td_span_take(piece, piece->size);
  return td_bytes_append(bytes, all.data, all.size, &rpc->call.error);
}

static td_code begin_collecting(td_rpc *rpc, uint64_t size) {
  if (size <= TD_MAX_REQUEST_SIZE) return reserve(rpc, &rpc->message, size);
  return td_fail(&rpc->call.error, TD_RESOURCE_EXHAUSTED,
                 "the request has %" PRIu64 " bytes; the limit is %d", size, TD_MAX_REQUEST_SIZE);
}

static td_code collect(td_rpc *rpc, td_span *piece) {
  return append(rpc, &rpc->message, piece);
}

static td_code unpack(td_rpc *rpc) {
  td_bytes *message = &rpc->message;
  if (!rpc->method->request) return TD_OK;
  if (message->size > TD_SMALL_REQUEST_SIZE && !rpc->call.may_block) return TD_WOULD_BLOCK;
  td_code code = td_call_unpack(&rpc->call, rpc->method->request,
                                (td_span){message->data, message->size}, &rpc->request);
  td_bytes_fini(message);
  return code;
}

static const td_intake *intake_of(const td_rpc *rpc) {
  static const td_intake collector = {begin_collecting, collect, unpack, false};
  return rpc->method->intake ? rpc->method->intake : &collector;
}

// A reload may have changed the caller's rights since the call began.
static td_code authorize(td_rpc *rpc) {
  TD_TRY(td_call_admit(&rpc->call));
  const td_method *method = rpc->method;
  return method->checks_names ? td_call_authorize_some(&rpc->call, method->action)
                              : td_call_authorize(&rpc->call, method->action, NULL);
}

static bool is_compressed(const td_rpc *rpc) {
  return rpc->prefix[0] != 0;
}

static td_code begin_message(td_rpc *rpc) {
  td_error *error = &rpc->call.error;
  const td_method *method = rpc->method;
  if (method->requests == TD_CONVERSATION) {
    rpc->idle_deadline = 0;
    td_call_begin(&rpc->call, method->kind);
    TD_TRY(authorize(rpc));
  }
  if (method->requests == TD_ONE_REQUEST && rpc->has_request)
    return td_fail(error, TD_UNIMPLEMENTED, "%s takes only one request", method->name);
  if (rpc->prefix[0] > (rpc->encoding != TD_IDENTITY))
    return td_fail(error, TD_INTERNAL,
                   "a message has the flag %u, which its grpc-encoding does not allow",
                   rpc->prefix[0]);
  rpc->has_request = true;
  rpc->left = td_load_big_endian(rpc->prefix + 1, TD_GRPC_PREFIX_SIZE - 1);
  rpc->step = TD_RPC_ROOM;
  return TD_OK;
}

static td_code end_requests(td_rpc *rpc) {
  td_error *error = &rpc->call.error;
  const td_method *method = rpc->method;
  if (rpc->step != TD_RPC_PREFIX || rpc->prefix_size > 0)
    return td_fail(error, TD_INTERNAL, "the request was cut short in the middle of a message");
  if (method->requests == TD_ONE_REQUEST && !rpc->has_request)
    return td_fail(error, TD_UNIMPLEMENTED, "%s needs a request", method->name);
  if (method->requests == TD_CONVERSATION) {
    td_rpc_end(rpc, TD_OK);
    return TD_OK;
  }
  rpc->step = TD_RPC_HANDLE;
  return authorize(rpc);
}

// One function for each step.

static td_code read_prefix(td_rpc *rpc, td_span *input) {
  if (!td_span_fill(input, rpc->prefix, sizeof rpc->prefix, &rpc->prefix_size)) return TD_STARVED;
  rpc->prefix_size = 0;
  return begin_message(rpc);
}

// The messages of an upload pass through, and small requests draw on the overdraft.
static td_code begin_body(td_rpc *rpc, td_span *input) {
  (void)input;
  const td_method *method = rpc->method;
  if (method->requests != TD_MANY_REQUESTS &&
      (method->intake || rpc->left > TD_SMALL_REQUEST_SIZE)) {
    TD_TRY(td_call_make_room(&rpc->call, rpc->left));
    rpc->call.transfer.memory = rpc->left;
  }
  rpc->step = TD_RPC_BODY;
  return is_compressed(rpc) ? reserve(rpc, &rpc->compressed, rpc->left)
                            : intake_of(rpc)->begin(rpc, rpc->left);
}

static td_code read_body(td_rpc *rpc, td_span *input) {
  size_t offered = td_min(input->size, rpc->left);
  td_span piece = {input->data, offered};
  td_code code = is_compressed(rpc) ? append(rpc, &rpc->compressed, &piece)
                                    : intake_of(rpc)->feed(rpc, &piece);
  rpc->left -= td_span_take(input, offered - piece.size).size;
  if (code || rpc->left > 0) return code ? code : TD_STARVED;
  rpc->step = is_compressed(rpc) ? TD_RPC_INFLATE : TD_RPC_END;
  return TD_OK;
}

static td_code count_inflated(void *context, td_span piece) {
  td_rpc *rpc = context;
  uint64_t limit = td_min(td_pool_limit(rpc->call.service->pool), UINT32_MAX);
  rpc->left += piece.size;
  if (rpc->left <= limit) return td_call_check_wanted(&rpc->call);
  return td_fail(&rpc->call.error, TD_RESOURCE_EXHAUSTED,
                 "the request inflates to more than the limit of %" PRIu64 " bytes", limit);
}

static td_code feed_inflated(void *context, td_span piece) {
  return intake_of(context)->feed(context, &piece);
}

// An intake needs the size first. To inflate twice is cheaper than to hold the message twice.
static td_code inflate_message(td_rpc *rpc, td_span *input) {
  (void)input;
  if (!rpc->call.may_block) return TD_WOULD_BLOCK;
  td_span message = {rpc->compressed.data, rpc->compressed.size};
  TD_TRY(td_grpc_inflate(message, rpc->encoding, count_inflated, rpc, &rpc->call.error));
  TD_TRY(intake_of(rpc)->begin(rpc, rpc->left));
  TD_TRY(td_grpc_inflate(message, rpc->encoding, feed_inflated, rpc, &rpc->call.error));
  td_bytes_fini(&rpc->compressed);
  rpc->step = TD_RPC_END;
  return TD_OK;
}

static td_code end_message(td_rpc *rpc, td_span *input) {
  (void)input;
  if (intake_of(rpc)->end) TD_TRY(intake_of(rpc)->end(rpc));
  rpc->step = rpc->method->requests == TD_CONVERSATION ? TD_RPC_HANDLE : TD_RPC_PREFIX;
  return TD_OK;
}

static td_code run_handler(td_rpc *rpc, td_span *input) {
  (void)input;
  td_call *call = &rpc->call;
  if (call->is_waiting) {
    td_call_begin(call, call->kind);
    TD_TRY(authorize(rpc));
  }
  TD_TRY(rpc->handle(rpc));
  if (rpc->method->requests != TD_CONVERSATION) {
    td_rpc_end(rpc, TD_OK);
    return TD_OK;
  }
  td_call_end(call, TD_OK);
  rpc->handle = rpc->method->handle;
  rpc->step = TD_RPC_PREFIX;
  return TD_OK;
}

static bool is_between_requests(const td_rpc *rpc) {
  return rpc->step == TD_RPC_PREFIX && rpc->prefix_size == 0 &&
         rpc->method->requests == TD_CONVERSATION;
}

static td_code starve(td_rpc *rpc, bool is_last) {
  if (rpc->idle_deadline && is_between_requests(rpc) &&
      (is_last || rpc->idle_deadline <= td_steady_now())) {
    rpc->idle_deadline = 0;
    rpc->step = TD_RPC_HANDLE;
    return TD_OK;
  }
  return is_last ? end_requests(rpc) : TD_STARVED;
}

static td_code take_step(td_rpc *rpc, td_span *input, bool is_last) {
  static td_code (*const steps[])(td_rpc *, td_span *) = {
      [TD_RPC_PREFIX] = read_prefix,      [TD_RPC_ROOM] = begin_body, [TD_RPC_BODY] = read_body,
      [TD_RPC_INFLATE] = inflate_message, [TD_RPC_END] = end_message, [TD_RPC_HANDLE] = run_handler,
  };
  td_code code = steps[rpc->step](rpc, input);
  if (code == TD_STARVED) code = starve(rpc, is_last);
  if (td_is_failure(code)) td_rpc_end(rpc, code);
  return code;
}

td_rpc_need td_rpc_advance(td_rpc *rpc, td_span *input, bool is_last) {
  while (rpc->step != TD_RPC_OVER) {
    if (td_outbox_is_full(rpc->outbox)) return TD_NEEDS_ROOM;
    td_code code = take_step(rpc, input, is_last);
    if (code == TD_WOULD_BLOCK) return TD_NEEDS_WORK;
    if (code == TD_WOULD_WAIT && td_call_arm(&rpc->call)) return TD_NEEDS_WAKING;
    if (code == TD_STARVED) return is_between_requests(rpc) ? TD_NEEDS_REQUEST : TD_NEEDS_INPUT;
  }
  return TD_NEEDS_NOTHING;
}

uint64_t td_rpc_wake_time(const td_rpc *rpc, td_rpc_need need) {
  if (need == TD_NEEDS_WAKING) return rpc->call.deadline;
  return need == TD_NEEDS_REQUEST && rpc->idle_deadline ? rpc->idle_deadline : UINT64_MAX;
}

void *td_rpc_window(td_rpc *rpc, size_t *out_size) {
  bool is_decoding = rpc->step == TD_RPC_BODY && !is_compressed(rpc) && rpc->call.decoder &&
                     intake_of(rpc)->has_whole_ops;
  *out_size = 0;
  return is_decoding ? td_decoder_window(rpc->call.decoder, out_size) : NULL;
}

void td_rpc_work(td_rpc *rpc) {
  td_span nothing = td_span_of("");
  td_code code = td_call_check_wanted(&rpc->call);
  rpc->call.may_block = true;
  if (code)
    td_rpc_end(rpc, code);
  else
    take_step(rpc, &nothing, false);
  rpc->call.may_block = false;
}

td_code td_rpc_start(td_rpc *rpc, const td_method *method, td_span encoding, void *state) {
  rpc->method = method;
  rpc->handle = method->handle;
  rpc->state = state;
  td_call_begin(&rpc->call, method->kind);
  TD_TRY(authorize(rpc));
  TD_TRY(td_grpc_parse_encoding(encoding, &rpc->encoding, &rpc->call.error));
  if (method->requests == TD_CONVERSATION)
    rpc->call.started = 0; // Each request counts, not the call.
  return TD_OK;
}

static td_code succeed(td_rpc *rpc) {
  (void)rpc;
  return TD_OK;
}

td_code td_rpc_reply_with(td_rpc *rpc, td_span head, td_span body, td_rpc_handler *next) {
  td_error *error = &rpc->call.error;
  size_t size = head.size + body.size;
  if (size > INT32_MAX)
    return td_fail(error, TD_RESOURCE_EXHAUSTED,
                   "the reply would have %zu bytes, but protobuf takes only 2 GiB", size);
  TD_TRY(td_outbox_add_parts(rpc->outbox, head, body, error));
  rpc->handle = next ? next : succeed;
  return TD_HAS_MORE;
}

void td_rpc_end(td_rpc *rpc, td_code code) {
  if (rpc->step == TD_RPC_OVER) return;
  if (code == TD_RESOURCE_EXHAUSTED && rpc->call.has_changed)
    code = td_wrap(&rpc->call.error, TD_UNKNOWN, "the change is made, but cannot be answered");
  if (code == TD_UNAVAILABLE || code == TD_UNAUTHENTICATED || code == TD_PERMISSION_DENIED)
    code = td_call_cut_off(&rpc->call, code);
  rpc->step = TD_RPC_OVER;
  rpc->code = code;
  if (rpc->method && rpc->method->fini) rpc->method->fini(rpc);
  td_bytes_fini(&rpc->message);
  td_bytes_fini(&rpc->compressed);
  td_call_end(&rpc->call, code);
  td_call_fini(&rpc->call);
}
