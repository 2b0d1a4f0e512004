#include "service/fetch.h"

#include <inttypes.h>

#include "base/text.h"
#include "device/transfer.h"
#include "store/store.h"

enum { MAX_SHARES = 4096 }; // For one connection.

static td_code check_wanted(td_call *call, const Tensord__V1__FetchRequest *request,
                            const td_bundle *bundle) {
  const char *name = td_bundle_name(bundle);
  if (bundle->version <= request->newer_than)
    return td_fail(&call->error, TD_FAILED_PRECONDITION,
                   "bundle %s is at version %" PRIu64 ", which is not above %" PRIu64,
                   td_quote(name).text, bundle->version, request->newer_than);
  if (request->if_version && bundle->version != request->if_version)
    return td_fail(&call->error, TD_ABORTED, "bundle %s is at version %" PRIu64 ", not %" PRIu64,
                   td_quote(name).text, bundle->version, request->if_version);
  return td_bundle_check_known(bundle, &call->error);
}

// The watcher serves only to wake us, so what it has seen is thrown away before each look.
static td_code forget_seen(td_call *call) {
  td_bundle *seen = NULL;
  size_t count;
  TD_TRY(td_watcher_take(call->waiter, &seen, 1, &count, &call->error));
  td_bundle_release(seen);
  return TD_OK;
}

static td_code find(td_call *call, const Tensord__V1__FetchRequest *request,
                    td_bundle **out_bundle) {
  td_store *store = call->service->store;
  const char *name;
  TD_TRY(td_call_text(call, request->name, &name));
  if (call->waiter) TD_TRY(forget_seen(call));
  td_code code = td_store_find(store, name, out_bundle, &call->error);
  if (code == TD_OK) code = check_wanted(call, request, *out_bundle);
  if (code == TD_OK) return TD_OK;
  td_bundle_release(*out_bundle);

  if (!request->wait_ms || (code != TD_NOT_FOUND && code != TD_FAILED_PRECONDITION)) return code;
  if (!call->waiter)
    TD_TRY(td_watcher_create(store, name, false, request->newer_than, call->waker, &call->waiter,
                             &call->error));
  return td_call_wait(call, call->waiter, request->wait_ms);
}

static td_code begin(td_call *call, const void *request, td_extra extra, td_answer *answer) {
  td_bundle *bundle;
  TD_TRY(find(call, request, &bundle));
  return td_answer_begin(answer, call, bundle, request, extra);
}

td_code td_handle_fetch(td_call *call, const void *message, td_answer *answer) {
  return begin(call, message, TD_WITH_DATA, answer);
}

td_code td_handle_stat(td_call *call, const void *message, td_answer *answer) {
  return begin(call, message, TD_NO_EXTRA, answer);
}

// Whatever could still fail is tried before the removal, a file's checksums too.
td_code td_handle_take(td_call *call, const void *message, td_answer *answer) {
  const Tensord__V1__FetchRequest *request = message;
  if (request->n_tensors || request->rows)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "a take removes the whole bundle, so it cannot choose tensors or rows");
  for (;; td_answer_fini(answer)) {
    TD_TRY(begin(call, request, TD_WITH_DATA, answer));
    td_bundle *bundle = answer->selection.bundle;
    if (bundle->storage && !call->may_block) return TD_WOULD_BLOCK;
    TD_TRY(td_bundle_check(bundle, true, &call->error));
    TD_TRY(td_call_check_wanted(call));
    td_terms terms = {.if_version = bundle->version, .may_block = call->may_block};
    td_code code =
        td_store_delete(call->service->store, td_bundle_name(bundle), terms, &call->error);
    if (code != TD_ABORTED && code != TD_NOT_FOUND) return code; // Or else another was quicker.
  }
}

static td_code begin_in_place(td_call *call, const void *request, bool wants_file,
                              td_answer *answer) {
  TD_TRY(begin(call, request, TD_WITH_OFFSETS, answer));
  const td_bundle *bundle = answer->selection.bundle;
  if (!bundle->storage || wants_file != td_device_has_files(bundle->device))
    return td_fail(&call->error, TD_FAILED_PRECONDITION,
                   "bundle %s is on %s, and only one on %s; fetch it, or move it there",
                   td_quote(td_bundle_name(bundle)).text, bundle->device->short_name,
                   wants_file ? "SHM or DISK can be mapped" : "a GPU can be shared");
  if (!answer->selection.dims || td_selection_view(&answer->selection, 0).dtype != TD_STRING)
    return TD_OK;
  return td_fail(&call->error, TD_INVALID_ARGUMENT,
                 "rows of strings are not in one piece; fetch them");
}

td_code td_handle_map(td_call *call, const void *message, td_answer *answer) {
  for (;; td_answer_fini(answer)) {
    TD_TRY(begin_in_place(call, message, true, answer));
    if (!call->may_block) return TD_WOULD_BLOCK;
    const td_bundle *bundle = answer->selection.bundle;
    TD_TRY(td_bundle_check(bundle, false, &call->error));
    if (td_store_keeps(call->service->store, bundle)) return TD_OK;
  }
}

td_code td_handle_share(td_call *call, const void *message, td_answer *answer) {
  if (!td_peer_is_local(call->peer))
    return td_fail(&call->error, TD_PERMISSION_DENIED,
                   "GPU memory is shared only with peers on a Unix socket");
  if (call->shares.size == MAX_SHARES * sizeof(td_bundle *))
    return td_fail(&call->error, TD_RESOURCE_EXHAUSTED, "a connection may hold at most %d shares",
                   MAX_SHARES);
  TD_TRY(begin_in_place(call, message, false, answer));
  td_location location;
  answer->selection.bundle->device->ops->locate(answer->selection.bundle, &location);
  if (!location.has_ipc_handle)
    return td_fail(&call->error, TD_UNIMPLEMENTED,
                   "the CUDA driver on this host gives no IPC handles");
  TD_TRY(
      td_bytes_append(&call->shares, &answer->selection.bundle, sizeof(td_bundle *), &call->error));
  td_bundle_retain(answer->selection.bundle);
  return TD_OK;
}

td_code td_handle_unshare(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__UnshareRequest *request = message;
  td_bundle **shares = (td_bundle **)call->shares.data;
  size_t count = call->shares.size / sizeof(td_bundle *);
  for (size_t i = 0; i < count; i++) {
    if (shares[i]->version != request->version) continue;
    td_bundle_release(shares[i]);
    shares[i] = shares[count - 1];
    call->shares.size -= sizeof(td_bundle *);
    return TD_OK;
  }
  return td_fail(&call->error, TD_NOT_FOUND, "this connection holds no share of version %" PRIu64,
                 request->version);
}
