#include "service/requests.h"

#include "base/limits.h"
#include "service/authorize.h"
#include "service/extension.h"

// The session has checked the token already, unless it is too long to be one.
td_code td_handle_authenticate(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__AuthenticateRequest *request = message;
  if (request->token.len > TD_MAX_TOKEN_SIZE)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "a token has at most %d bytes",
                   TD_MAX_TOKEN_SIZE);
  if (call->may_block)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "the request is too large for a token and a client's name");
  return td_peer_notes_set_name(&call->peer->notes, td_span_of_field(request->client_name),
                                &call->error);
}

#define OWN_ROW(KIND, field, type, method, action, repeatable)                                     \
  [TENSORD__V1__REQUEST__KIND_##KIND] = {TD_OP_##KIND, action, td_handle_##field},
#define EXTENSION_ROW(KIND, field, type, method, action, repeatable)                               \
  [TENSORD__V1__REQUEST__KIND_##KIND] = {TD_OP_##KIND, action, NULL},

static const struct row {
  td_op_kind kind;
  td_access action;
  td_handler *handle;
} rows[] = {TD_STORE_REQUESTS(OWN_ROW) TD_RUNTIME_REQUESTS(EXTENSION_ROW)};

td_code td_request_handle(td_call *call, const Tensord__V1__Request *request, td_answer *answer) {
  TD_TRY(td_call_check_known(call, &request->base));
  if (request->kind_case == TENSORD__V1__REQUEST__KIND__NOT_SET)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "the request is empty");
  const struct row *row = &rows[request->kind_case];
  call->kind = row->kind;
  // Every kind is a pointer to a message, in one union.
  const ProtobufCMessage *message = (const ProtobufCMessage *)request->fetch;
  TD_TRY(td_request_authorize(call, row->action, message));
  TD_TRY(td_call_check_known(call, message));
  td_handler *handle = row->handle ? row->handle : call->service->extension->handlers[row->kind];
  TD_TRY(handle(call, message, answer));
  call->has_changed = row->action == TD_TO_WRITE && !td_answer_has_begun(answer);
  return TD_OK;
}
