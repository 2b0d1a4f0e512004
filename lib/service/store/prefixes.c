// The request for the prefixes that take the most room.
#include "store/prefixes.h"

#include "base/numbers.h"
#include "service/authorize.h"
#include "service/requests.h"

enum { MOST_GROUPS = 256, USUAL_GROUPS = 32 };

static td_code begin_ranking(td_call *call, size_t capacity, td_ranking *ranking) {
  td_name_group *groups = td_call_allocate(call, capacity, sizeof *groups);
  ranking->largest = td_call_allocate(call, capacity, sizeof(td_name_group *));
  if (!groups || !ranking->largest) return TD_RESOURCE_EXHAUSTED;
  for (; ranking->capacity < capacity; ranking->capacity++)
    ranking->largest[ranking->capacity] = &groups[ranking->capacity];
  return TD_OK;
}

static void write_group(const char *prefix, uint64_t bundle_count, uint64_t size,
                        Tensord__V1__PrefixInfo *info) {
  info->prefix = td_text_field(prefix);
  info->bundle_count = bundle_count;
  info->size = size;
}

static td_code write_ranking(td_call *call, const char *prefix, const td_ranking *ranking) {
  td_arena *arena = &call->arena;
  Tensord__V1__Prefixes *reply = call->reply.prefixes =
      td_message_create(&tensord__v1__prefixes__descriptor, arena, &call->error);
  if (!reply) return TD_RESOURCE_EXHAUSTED;
  reply->total = td_message_create(&tensord__v1__prefix_info__descriptor, arena, &call->error);
  reply->largest = td_messages_create(&tensord__v1__prefix_info__descriptor, ranking->count, arena,
                                      &call->error);
  if (!reply->total || !reply->largest) return TD_RESOURCE_EXHAUSTED;
  write_group(prefix, ranking->bundle_count, ranking->size, reply->total);
  for (; reply->n_largest < ranking->count; reply->n_largest++) {
    const td_name_group *group = ranking->largest[reply->n_largest];
    write_group(group->prefix, group->bundle_count, group->size, reply->largest[reply->n_largest]);
  }
  return TD_OK;
}

// The walks of all peers take turns, so together they never take more than one core.
td_code td_handle_prefixes(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__PrefixesRequest *request = message;
  const char *prefix;
  td_prefixes readable;
  TD_TRY(td_call_text(call, request->prefix, &prefix));
  if (request->prefix.len > TD_MAX_NAME_SIZE || !td_is_utf8(prefix, request->prefix.len))
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "a prefix is at most %d bytes of UTF-8",
                   TD_MAX_NAME_SIZE);
  TD_TRY(td_call_authorize_prefix(call, &prefix, &readable));
  if (!call->may_block) return td_call_queue_shared_read(call, ":prefixes");

  td_ranking ranking = {.common_size = strlen(prefix)};
  TD_TRY(begin_ranking(call, request->limit ? td_min(request->limit, MOST_GROUPS) : USUAL_GROUPS,
                       &ranking));
  for (size_t i = 0; i < readable.count; i++)
    td_ranking_add(&ranking, call->service->store, readable.items[i]);
  td_ranking_finish(&ranking);
  return write_ranking(call, prefix, &ranking);
}
