#include "service/requests.h"

#include "base/limits.h"
#include "base/numbers.h"
#include "device/transfer.h"
#include "service/fetch.h"
#include "service/functions/handlers.h"
#include "service/reports.h"
#include "store/store.h"
#include "tensor/names.h"

enum { LIST_PAGE_ENTRIES = 256 };

// Releases the bundles.
static td_code add_listed(td_call *call, td_bundle *const *bundles, size_t count) {
  Tensord__V1__Reply *reply = &call->reply;
  Tensord__V1__BundleInfo *infos = td_call_allocate(call, count, sizeof *infos);
  reply->bundles = td_call_allocate(call, count, sizeof(Tensord__V1__BundleInfo *));
  bool ok = infos && reply->bundles;
  for (size_t i = 0; i < count; td_bundle_release(bundles[i++])) {
    if (!ok) continue;
    Tensord__V1__BundleInfo *info = reply->bundles[reply->n_bundles++] = &infos[i];
    *info = td_bundle_summary(bundles[i]);
    info->name.data = td_arena_copy(&call->arena, info->name.data, info->name.len, &call->error);
    ok = info->name.data != NULL;
  }
  return ok ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

static td_code handle_list(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__ListRequest *request = message;
  const char *prefix;
  const char *after;
  TD_TRY(td_call_text(call, request->prefix, &prefix));
  TD_TRY(td_call_text(call, request->after, &after));
  size_t limit = request->limit ? td_min(request->limit, LIST_PAGE_ENTRIES) : LIST_PAGE_ENTRIES;

  td_bundle *bundles[LIST_PAGE_ENTRIES + 1];
  size_t found = td_store_list(call->service->store, prefix, after, bundles, limit + 1);
  call->reply.more_bundles = found > limit;
  if (found > limit) td_bundle_release(bundles[limit]);
  return add_listed(call, bundles, td_min(found, limit));
}

static td_code subscribe(td_call *call, const Tensord__V1__WatchRequest *request,
                         const char *name) {
  if (request->resume && !call->watch)
    return td_fail(&call->error, TD_FAILED_PRECONDITION, "this connection has no watch to resume");
  if (request->resume || call->deadline)
    return TD_OK; // With a deadline, this request has been here before.
  if (request->is_prefix && !call->may_block) return TD_WOULD_BLOCK;
  if (!request->is_prefix) TD_TRY(td_check_bundle_name(name, &call->error));
  td_watcher_destroy(call->watch);
  call->watch = NULL;
  return td_watcher_create(call->service->store, name, request->is_prefix, request->newer_than,
                           call->waker, &call->watch, &call->error);
}

static td_code handle_watch(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__WatchRequest *request = message;
  const char *name;
  TD_TRY(td_call_text(call, request->name, &name));
  TD_TRY(subscribe(call, request, name));
  td_bundle *bundles[LIST_PAGE_ENTRIES];
  size_t count;
  td_code code = td_watcher_take(call->watch, bundles, LIST_PAGE_ENTRIES, &count, &call->error);
  if (code == TD_OK && count == 0 && request->wait_ms) {
    td_error_set(&call->error, "there is no new version");
    return td_call_wait(call, call->watch, request->wait_ms);
  }
  if (code == TD_OK) code = add_listed(call, bundles, count);
  if (code == TD_OK) return TD_OK;
  td_watcher_destroy(call->watch); // It has lost versions, so the next request must start anew.
  call->watch = NULL;
  return code;
}

static td_code copy_bundle(td_call *call, const td_bundle *source, td_device *device,
                           const char *name, bool is_move) {
  bool is_in_place = strcmp(name, td_bundle_name(source)) == 0;
  call->reply.version = source->version;
  if (is_in_place && device == source->device) return TD_OK;
  td_bundle *copy;
  TD_TRY(td_bundle_copy(source, device, name, &copy, &call->error));
  // In place, it must not overwrite a version that came while it was being made.
  td_terms terms = {.if_version = is_in_place ? source->version : 0, .may_block = true};
  td_store *store = call->service->store;
  td_code code = is_move && !is_in_place ? td_store_rename(store, source, copy, &call->error)
                                         : td_store_commit(store, copy, terms, &call->error);
  call->reply.version = copy->version;
  td_bundle_release(copy);
  return code;
}

static td_code handle_copy(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  if (!call->may_block) return TD_WOULD_BLOCK;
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
  TD_TRY(td_store_find_device(store, device_name, &device, &call->error));
  TD_TRY(td_store_get(store, name, &source, &call->error));
  td_code code = copy_bundle(call, source, *device_name ? device : source->device,
                             *new_name ? new_name : name, request->is_move);
  td_bundle_release(source);
  return code;
}

static td_code handle_verify(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  if (!call->may_block) return TD_WOULD_BLOCK;
  const Tensord__V1__VerifyRequest *request = message;
  const char *name;
  td_bundle *bundle;
  TD_TRY(td_call_text(call, request->name, &name));
  TD_TRY(td_store_find(call->service->store, name, &bundle, &call->error));
  td_code code = td_bundle_check(bundle, true, &call->error);
  td_bundle_release(bundle);
  return code;
}

static td_code handle_remove(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__RemoveRequest *request = message;
  const char *name;
  TD_TRY(td_call_text(call, request->name, &name));
  td_terms terms = {.if_version = request->if_version, .may_block = call->may_block};
  return td_store_delete(call->service->store, name, terms, &call->error);
}

// The session has checked the token already, unless it is too long to be one.
static td_code handle_authenticate(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  if (((const Tensord__V1__AuthenticateRequest *)message)->token.len <= TD_MAX_TOKEN_SIZE)
    return TD_OK;
  return td_fail(&call->error, TD_INVALID_ARGUMENT, "a token has at most %d bytes",
                 TD_MAX_TOKEN_SIZE);
}

static const struct {
  td_handler *handle;
  td_op_kind kind;
  bool writes;
} kinds[] = {
    [TENSORD__V1__REQUEST__KIND_FETCH] = {td_handle_fetch, TD_OP_FETCH, false},
    [TENSORD__V1__REQUEST__KIND_STAT] = {td_handle_stat, TD_OP_STAT, false},
    [TENSORD__V1__REQUEST__KIND_LIST] = {handle_list, TD_OP_LIST, false},
    [TENSORD__V1__REQUEST__KIND_REMOVE] = {handle_remove, TD_OP_REMOVE, true},
    [TENSORD__V1__REQUEST__KIND_DEVICES] = {td_handle_devices, TD_OP_DEVICES, false},
    [TENSORD__V1__REQUEST__KIND_TAKE] = {td_handle_take, TD_OP_TAKE, true},
    [TENSORD__V1__REQUEST__KIND_MAP] = {td_handle_map, TD_OP_MAP, false},
    [TENSORD__V1__REQUEST__KIND_SHARE] = {td_handle_share, TD_OP_SHARE, true},
    [TENSORD__V1__REQUEST__KIND_UNSHARE] = {td_handle_unshare, TD_OP_UNSHARE, false},
    [TENSORD__V1__REQUEST__KIND_WATCH] = {handle_watch, TD_OP_WATCH, false},
    [TENSORD__V1__REQUEST__KIND_COPY] = {handle_copy, TD_OP_COPY, true},
    [TENSORD__V1__REQUEST__KIND_VERIFY] = {handle_verify, TD_OP_VERIFY, false},
    [TENSORD__V1__REQUEST__KIND_AUTHENTICATE] = {handle_authenticate, TD_OP_AUTHENTICATE, false},
    [TENSORD__V1__REQUEST__KIND_STATUS] = {td_handle_status, TD_OP_STATUS, false},
    [TENSORD__V1__REQUEST__KIND_REGISTER_FUNCTION] = {td_handle_register_function,
                                                      TD_OP_REGISTER_FUNCTION, true},
    [TENSORD__V1__REQUEST__KIND_IMPORT_GRAPH] = {td_handle_import_graph, TD_OP_IMPORT_GRAPH, true},
    [TENSORD__V1__REQUEST__KIND_REMOVE_FUNCTION] = {td_handle_remove_function,
                                                    TD_OP_REMOVE_FUNCTION, true},
    [TENSORD__V1__REQUEST__KIND_LIST_FUNCTIONS] = {td_handle_list_functions, TD_OP_LIST_FUNCTIONS,
                                                   false},
    [TENSORD__V1__REQUEST__KIND_LIST_OPS] = {td_handle_list_ops, TD_OP_LIST_OPS, false},
    [TENSORD__V1__REQUEST__KIND_CALL] = {td_handle_call, TD_OP_CALL, true},
};

td_code td_request_handle(td_call *call, const Tensord__V1__Request *request, td_answer *answer) {
  TD_TRY(td_call_check_known(call, &request->base));
  if (request->kind_case == TENSORD__V1__REQUEST__KIND__NOT_SET)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "the request is empty");
  call->kind = kinds[request->kind_case].kind;
  if (kinds[request->kind_case].writes) TD_TRY(td_call_check_may_write(call));
  // Every kind is a pointer to a message, in one union.
  const ProtobufCMessage *message = (const ProtobufCMessage *)request->fetch;
  TD_TRY(td_call_check_known(call, message));
  TD_TRY(kinds[request->kind_case].handle(call, message, answer));
  call->has_changed = kinds[request->kind_case].writes && call->kind != TD_OP_SHARE;
  return TD_OK;
}
