// The requests that ask about the daemon itself.
#include <stdio.h>

#include "base/clock.h"
#include "base/limits.h"
#include "base/memory/pool.h"
#include "service/follow/following.h"
#include "service/requests.h"

static void add_up_prefix(td_store *store, const char *prefix, Tensord__V1__DeviceInfo *infos) {
  enum { PAGE_ENTRIES = 256 };
  td_bundle *page[PAGE_ENTRIES];
  char after[TD_MAX_NAME_SIZE + 1] = "";
  for (size_t count; (count = td_store_list(store, prefix, after, page, PAGE_ENTRIES));) {
    snprintf(after, sizeof after, "%s", td_bundle_name(page[count - 1]));
    for (size_t i = 0; i < count; td_bundle_release(page[i++])) {
      size_t device = 0;
      while (td_store_device(store, device) != page[i]->device)
        device++;
      infos[device].bundle_count++;
      infos[device].size += page[i]->size;
    }
  }
}

// A peer that has prefixes is told of its own bundles, and of the room that all peers share.
td_code td_handle_devices(td_call *call, const void *message, td_answer *answer) {
  (void)message;
  (void)answer;
  td_store *store = call->service->store;
  const td_principal *principal = td_call_principal(call);
  bool sees_all = principal->has_every_name[TD_TO_READ];
  if (!sees_all && !call->may_block) return TD_WOULD_BLOCK;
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
    info->bundle_count = sees_all ? usage.bundle_count : 0;
    info->size = sees_all ? usage.bundle_bytes : 0;
    info->used = usage.capacity.used;
    info->held = usage.capacity.held;
    info->limit = usage.capacity.limit;
  }
  for (size_t i = 0; !sees_all && i < principal->prefixes[TD_TO_READ].count; i++)
    add_up_prefix(store, principal->prefixes[TD_TO_READ].items[i], infos);
  return TD_OK;
}

static td_code add_counts(td_call *call, Tensord__V1__Status *status) {
  enum { MOST = TD_OP_KINDS * TD_CODES };
  td_meter total;
  td_metrics_total(call->service->metrics, &total);
  status->bytes_saved = total.bytes_saved;
  status->bytes_received = total.bytes_received;
  status->bytes_sent = total.bytes_sent;
  status->ops = td_call_allocate(call, MOST, sizeof(Tensord__V1__OpCount *));
  if (!status->ops) return TD_RESOURCE_EXHAUSTED;
  for (td_op_kind kind = 0; kind < TD_OP_KINDS; kind++) {
    for (int32_t code = 0; code < TD_CODES; code++) {
      if (total.ops[kind].by_code[code] == 0) continue;
      Tensord__V1__OpCount *entry = td_call_allocate(call, 1, sizeof *entry);
      if (!entry) return TD_RESOURCE_EXHAUSTED;
      *entry = (Tensord__V1__OpCount)TENSORD__V1__OP_COUNT__INIT;
      entry->op = td_text_field(td_op_kind_name(kind));
      entry->code = code;
      entry->count = total.ops[kind].by_code[code];
      status->ops[status->n_ops++] = entry;
    }
  }
  return TD_OK;
}

struct follower_list {
  td_call *call;
  td_bytes messages; // An array of pointers.
};

static td_code add_follower(void *list, const td_follower *follower) {
  struct follower_list *self = list;
  td_call *call = self->call;
  void *message = td_follower_write(follower, false, &call->arena, &call->error);
  if (!message) return TD_RESOURCE_EXHAUSTED;
  return td_bytes_append(&self->messages, &message, sizeof message, &call->error);
}

static td_code list_followers(td_call *call,
                              td_code visit_each(td_following *, td_follower_visitor *, void *),
                              Tensord__V1__Follower ***out_messages, size_t *out_count) {
  struct follower_list list = {call, {.allocator = call->arena.allocator}};
  td_code code = visit_each(call->service->following, add_follower, &list);
  *out_messages = td_arena_copy(&call->arena, list.messages.data, list.messages.size, &call->error);
  *out_count = list.messages.size / sizeof(void *);
  td_bytes_fini(&list.messages);
  return code || *out_messages ? code : TD_RESOURCE_EXHAUSTED;
}

static td_code write_prefixes(td_call *call, td_prefixes prefixes, ProtobufCBinaryData **out_fields,
                              size_t *out_count) {
  *out_fields = td_call_allocate(call, prefixes.count, sizeof **out_fields);
  if (!*out_fields) return TD_RESOURCE_EXHAUSTED;
  *out_count = prefixes.count;
  for (size_t i = 0; i < prefixes.count; i++)
    (*out_fields)[i] = td_text_field(prefixes.items[i]);
  return TD_OK;
}

static td_code add_rights(td_call *call, Tensord__V1__Status *status) {
  const td_principal *principal = td_call_principal(call);
  status->principal = td_text_field(principal->name);
  status->may_write = principal->prefixes[TD_TO_WRITE].count > 0;
  if (principal->quota) {
    status->quota = principal->quota_size;
    status->quota_used = td_quota_used(principal->quota);
  }
  TD_TRY(write_prefixes(call, principal->prefixes[TD_TO_READ], &status->read_prefixes,
                        &status->n_read_prefixes));
  return write_prefixes(call, principal->prefixes[TD_TO_WRITE], &status->write_prefixes,
                        &status->n_write_prefixes);
}

td_code td_handle_status(td_call *call, const void *message, td_answer *answer) {
  (void)message;
  (void)answer;
  const td_service *service = call->service;
  Tensord__V1__Status *status = call->reply.status = td_call_allocate(call, 1, sizeof *status);
  if (!status) return TD_RESOURCE_EXHAUSTED;
  *status = (Tensord__V1__Status)TENSORD__V1__STATUS__INIT;
  status->version = td_text_field(TD_VERSION);
  status->uptime_ms = (td_steady_now() - service->metrics->started) / 1000;
  status->connections = service->metrics->connections;
  status->connection_limit = service->metrics->connection_limit;
  status->memory_used = td_pool_used(service->pool);
  status->memory_limit = td_pool_limit(service->pool);
  status->life = td_store_life(service->store);
  TD_TRY(add_rights(call, status));
  TD_TRY(add_counts(call, status));
  // A follower's last failure may name any bundle.
  if (!td_call_principal(call)->has_every_name[TD_TO_READ]) return TD_OK;
  TD_TRY(list_followers(call, td_following_visit_sources, &status->sources, &status->n_sources));
  return list_followers(call, td_following_visit_followers, &status->followers,
                        &status->n_followers);
}
