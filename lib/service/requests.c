#include "service/requests.h"

#include "base/numbers.h"
#include "store/store.h"

enum { LIST_PAGE_ENTRIES = 256 };

typedef td_code handler(td_call *call, const void *message, td_answer *answer);

static td_code handle_fetch(td_call *call, const void *message, td_answer *answer) {
  const Tensord__V1__FetchRequest *request = message;
  answer->wants_data = true;
  return td_answer_begin(answer, call, request->name, request->tensors, request->n_tensors);
}

static td_code handle_stat(td_call *call, const void *message, td_answer *answer) {
  const Tensord__V1__StatRequest *request = message;
  return td_answer_begin(answer, call, request->name, request->tensors, request->n_tensors);
}

static td_code add_listed(td_call *call, td_bundle *const *bundles, size_t count) {
  Tensord__V1__Reply *reply = &call->reply;
  Tensord__V1__BundleInfo *infos = td_call_allocate(call, count, sizeof *infos);
  reply->bundles = td_call_allocate(call, count, sizeof(Tensord__V1__BundleInfo *));
  if (!infos || !reply->bundles) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < count; i++) {
    Tensord__V1__BundleInfo *info = reply->bundles[reply->n_bundles++] = &infos[i];
    *info = td_bundle_summary(bundles[i]);
    info->name.data = td_arena_copy(&call->arena, info->name.data, info->name.len, &call->error);
    if (!info->name.data) return TD_RESOURCE_EXHAUSTED;
  }
  return TD_OK;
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
  td_code code = add_listed(call, bundles, td_min(found, limit));
  for (size_t i = 0; i < found; i++)
    td_bundle_release(bundles[i]);
  return code;
}

static td_code handle_remove(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__RemoveRequest *request = message;
  const char *name;
  TD_TRY(td_call_text(call, request->name, &name));
  return td_store_remove(call->service->store, name, &call->error);
}

static td_code handle_devices(td_call *call, const void *message, td_answer *answer) {
  (void)message;
  (void)answer;
  td_store *store = call->service->store;
  Tensord__V1__Reply *reply = &call->reply;
  while (td_store_device(store, reply->n_devices))
    reply->n_devices++;
  Tensord__V1__DeviceInfo *infos = td_call_allocate(call, reply->n_devices, sizeof *infos);
  reply->devices = td_call_allocate(call, reply->n_devices, sizeof(Tensord__V1__DeviceInfo *));
  if (!infos || !reply->devices) return TD_RESOURCE_EXHAUSTED;

  for (size_t i = 0; i < reply->n_devices; i++) {
    td_device *device = td_store_device(store, i);
    td_device_usage usage = td_store_usage(store, device);
    Tensord__V1__DeviceInfo *info = reply->devices[i] = &infos[i];
    *info = (Tensord__V1__DeviceInfo)TENSORD__V1__DEVICE_INFO__INIT;
    info->name = td_text_field(td_device_name(device));
    info->bundle_count = usage.bundle_count;
    info->size = usage.bundle_bytes;
    info->used = usage.capacity.used;
    info->limit = usage.capacity.limit;
  }
  return TD_OK;
}

td_code td_request_handle(td_call *call, const Tensord__V1__Request *request, td_answer *answer) {
  static handler *const handlers[] = {
      [TENSORD__V1__REQUEST__KIND_FETCH] = handle_fetch,
      [TENSORD__V1__REQUEST__KIND_STAT] = handle_stat,
      [TENSORD__V1__REQUEST__KIND_LIST] = handle_list,
      [TENSORD__V1__REQUEST__KIND_REMOVE] = handle_remove,
      [TENSORD__V1__REQUEST__KIND_DEVICES] = handle_devices,
  };
  if (request->kind_case == TENSORD__V1__REQUEST__KIND__NOT_SET)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "the request is empty");
  // Every kind is a pointer to a message, in one union.
  const ProtobufCMessage *message = (const ProtobufCMessage *)request->fetch;
  TD_TRY(td_call_check_known(call, message));
  return handlers[request->kind_case](call, message, answer);
}
