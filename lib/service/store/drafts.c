// The requests about a draft as a whole. Its data comes in sends.
#include "service/store/drafts.h"

#include <inttypes.h>

#include "base/random.h"
#include "service/authorize.h"
#include "service/requests.h"
#include "service/store/send.h"

static td_code authorize_draft(td_call *call, uint64_t id, const char *name) {
  if (td_principal_may(td_call_principal(call), TD_TO_WRITE, name))
    return td_call_authorize(call, TD_TO_WRITE, name);
  td_error_set(&call->error, "no right to write the name of draft %" PRIu64, id);
  return td_call_deny(call);
}

td_code td_call_find_draft(td_call *call, uint64_t id, td_draft **out_draft,
                           td_commit *out_commit) {
  TD_TRY(td_draft_find(call->service->store, id, out_draft, out_commit, &call->error));
  if (!*out_draft) return TD_OK;
  td_code code = authorize_draft(call, id, td_bundle_name(td_draft_bundle(*out_draft)));
  if (code) td_draft_release(*out_draft);
  return code;
}

td_code td_handle_open_draft(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__SendHeader *header = message;
  if (header->n_boxes || header->part || header->offset)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "open_draft writes nothing, so it takes no boxes, part or offset");
  td_draft_status status = {.id = header->draft ? header->draft : td_random()};
  td_send_state send = {0};
  td_draft *draft;
  TD_TRY(td_send_read_header(call, header, &send));
  TD_TRY(td_send_open_draft(call, &send, status.id, &draft));
  status.size = td_draft_bundle(draft)->size;
  td_code code = td_call_report_draft(call, status);
  if (code) td_draft_abort(draft, "its opener could not be answered");
  td_draft_release(draft);
  return code;
}

// With no wait of its own, the request still waits for a commit or a writer that is under way.
static td_code inspect(td_call *call, const Tensord__V1__DraftRequest *request, td_draft *draft) {
  td_draft_status status = td_draft_inspect(draft, request->part);
  if (status.is_settled && !request->wait_ms) return td_call_report_draft(call, status);
  td_error_set(&call->error, "draft %" PRIu64 " has %" PRIu64 " of its %" PRIu64 " bytes",
               status.id, status.covered, status.size);
  return td_call_wait_for_name(call, td_bundle_name(td_draft_bundle(draft)),
                               request->wait_ms ? request->wait_ms : -1);
}

td_code td_handle_stat_draft(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__DraftRequest *request = message;
  if (request->part && request->wait_ms)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "a request that cuts off a part's writer cannot also wait for the commit");
  td_draft *draft;
  td_draft_status status = {.id = request->id};
  TD_TRY(td_call_find_draft(call, request->id, &draft, &status.commit));
  td_code code = draft ? inspect(call, request, draft) : td_call_report_draft(call, status);
  td_draft_release(draft);
  return code;
}

td_code td_handle_abort_draft(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  uint64_t id = ((const Tensord__V1__DraftRequest *)message)->id;
  td_draft *draft;
  td_commit commit;
  TD_TRY(td_call_find_draft(call, id, &draft, &commit));
  bool is_aborted = draft && td_draft_abort(draft, "it was aborted");
  td_draft_release(draft);
  if (is_aborted) return TD_OK;
  return td_fail(&call->error, TD_FAILED_PRECONDITION,
                 "draft %" PRIu64 " is complete, so it is too late to abort it", id);
}
