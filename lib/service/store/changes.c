// The requests that change a name with no data from the peer: remove, copy and rollback.
#include "base/text.h"
#include "device/transfer.h"
#include "service/requests.h"
#include "store/copy.h"

td_code td_handle_remove(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__RemoveRequest *request = message;
  const char *name;
  TD_TRY(td_call_text(call, request->name, &name));
  td_terms terms = {.if_version = request->if_version, .may_block = call->may_block};
  td_code code =
      td_store_delete_once(call->service->store, name, terms, request->receipt, &call->error);
  return code == TD_WOULD_BLOCK ? td_call_queue_change(call, name, NULL) : code;
}

// Makes the source's content a new version of `name`. `device` is NULL if the request chose none.
static td_code commit_copy(td_call *call, const td_bundle *source, const char *name,
                           td_device *device, td_terms terms) {
  td_store *store = call->service->store;
  terms.keeps_device = !device;
  terms.may_block = true;
  if (!device) device = source->device;
  TD_TRY(td_store_check_terms(store, name, terms, &device, &call->error));
  // The mark stays with a move or a rollback. The quota is held before any data is copied.
  terms.evictable =
      source->is_evictable && (terms.source || strcmp(name, td_bundle_name(source)) == 0);
  terms.quota = td_call_quota(call);
  terms.hold = &call->hold;
  if (terms.quota)
    TD_TRY(td_quota_hold_bundle(terms.hold, name, source, device, terms, &call->error));
  td_bundle *copy;
  TD_TRY(td_bundle_copy(source, device, name, &copy, &call->error));
  if (!terms.source && !terms.supersedes) copy->expires = 0;
  td_commit commit;
  td_code code = td_store_commit(store, copy, device, terms, &commit, &call->error);
  if (code == TD_OK) td_call_report_commit(call, commit);
  td_bundle_release(copy);
  return code;
}

// A copy onto its own name must not overwrite a version that came while it was being made.
static td_code copy_bundle(td_call *call, const td_bundle *source, td_device *device,
                           const char *name, bool is_move) {
  bool is_in_place = strcmp(name, td_bundle_name(source)) == 0;
  call->reply.version = source->version;
  if (is_in_place && (!device || device == source->device)) return TD_OK;
  if (!call->may_block) {
    td_call_choose_lane_for_change(call, name,
                                   source->device->is_on_disk ? source->device : device);
    return TD_WOULD_BLOCK;
  }
  td_terms terms = {.source = is_move ? source : NULL};
  if (is_in_place) terms = (td_terms){.if_version = source->version, .supersedes = true};
  return commit_copy(call, source, name, device, terms);
}

static td_code authorize_copy(td_call *call, const char *name, const char *new_name, bool is_move) {
  TD_TRY(td_call_authorize(call, is_move ? TD_TO_WRITE : TD_TO_READ, name));
  TD_TRY(td_call_authorize(call, TD_TO_WRITE, new_name));
  if (!call->deed.name) return TD_OK;
  call->deed.action = is_move ? "move" : NULL;
  call->deed.source = name;
  return TD_OK;
}

td_code td_handle_copy(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__CopyRequest *request = message;
  td_store *store = call->service->store;
  const char *name;
  const char *new_name;
  const char *device_name;
  td_device *device;
  td_bundle *source;
  TD_TRY(td_call_text(call, request->name, &name));
  TD_TRY(td_call_text(call, request->new_name, &new_name));
  TD_TRY(td_call_text(call, request->device, &device_name));
  if (!*new_name) new_name = name;
  TD_TRY(authorize_copy(call, name, new_name, request->is_move));
  TD_TRY(td_store_choose_device(store, device_name, &device, &call->error));
  TD_TRY(td_store_get(store, name, &source, &call->error));
  td_code code = copy_bundle(call, source, device, new_name, request->is_move);
  td_bundle_release(source);
  return code;
}

// Fails with TD_ABORTED if the name changes meanwhile.
static td_code try_rollback(td_call *call, const char *name, uint64_t version) {
  td_store *store = call->service->store;
  td_bundle *latest[2] = {0};
  if (td_store_history(store, name, latest, 2) == 0)
    return td_store_fail_absent(name, &call->error);
  td_terms terms = {.if_version = latest[0]->version};
  if (!version && latest[1]) version = latest[1]->version;
  td_bundle_release(latest[0]);
  td_bundle_release(latest[1]);
  if (!version)
    return td_fail(&call->error, TD_FAILED_PRECONDITION,
                   "bundle %s keeps no earlier version to roll back to", td_quote(name).text);
  td_bundle *source;
  TD_TRY(td_store_find(store, name, version, &source, &call->error));
  td_code code = td_bundle_check_known(source, &call->error);
  if (code == TD_OK) code = commit_copy(call, source, name, NULL, terms);
  td_bundle_release(source);
  return code;
}

// "The version before" would be another one after a change, so only a numbered one is tried again.
td_code td_handle_rollback(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__RollbackRequest *request = message;
  const char *name;
  TD_TRY(td_call_text(call, request->name, &name));
  if (!call->may_block) return td_call_queue_change(call, name, NULL);
  for (;;) {
    td_code code = try_rollback(call, name, request->version);
    if (code != TD_ABORTED || !request->version) return code;
    TD_TRY(td_call_check_wanted(call));
  }
}
