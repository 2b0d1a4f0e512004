#include "service/clients/activity.h"

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "service/store/answer.h"
#include "service/store/send.h"
#include "store/draft_progress.h"

// Every request keeps what it is about in a field with one of these names.
static const ProtobufCFieldDescriptor *subject_field(const ProtobufCMessage *request) {
  static const char *const names[] = {"name", "prefix", "function", "header", "fetch"};
  for (size_t i = 0; request && i < TD_COUNT_OF(names); i++) {
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(request->descriptor, names[i]);
    if (field && field->label == PROTOBUF_C_LABEL_NONE) return field;
  }
  return NULL;
}

static td_span subject_of(const ProtobufCMessage *request) {
  for (const ProtobufCFieldDescriptor *field; (field = subject_field(request));) {
    const void *member = (const char *)request + field->offset;
    if (field->type == PROTOBUF_C_TYPE_BYTES)
      return td_span_of_field(*(const ProtobufCBinaryData *)member);
    if (field->type != PROTOBUF_C_TYPE_MESSAGE) break;
    request = *(const ProtobufCMessage *const *)member;
  }
  return td_span_of("");
}

static td_activity holding(td_op_kind kind, uint64_t held) {
  return (td_activity){.kind = kind, .state = TD_HOLDING, .name = td_span_of(""), .held = held};
}

static void describe_send(const td_send_state *send, td_activity *activity) {
  if (send->parts.name) activity->name = td_span_of(send->parts.name);
  if (!send->writer.draft) return;
  const td_bundle *bundle = td_draft_bundle(send->writer.draft);
  activity->name = td_span_of(td_bundle_name(bundle));
  activity->size = td_writer_size(&send->writer);
  activity->done = activity->size - td_writer_lack(&send->writer);
  activity->held = td_add(activity->held, activity->size);
  activity->draft = td_draft_id(send->writer.draft);
}

// A version that is still stored would take its room whether or not anyone read it. A queue's item
// counts among the leased items.
static void describe_answer(const td_call *call, const td_answer *answer, uint64_t unsent,
                            td_activity *activity) {
  if (answer->driver) answer = answer->driver->inner;
  if (!answer || !answer->bundle) return;
  const td_bundle *bundle = answer->bundle;
  activity->name = td_span_of(td_bundle_name(bundle));
  activity->version = bundle->version;
  if (answer->extra != TD_WITH_DATA) return;
  activity->size = answer->boxes.size;
  uint64_t read = activity->size - td_cursor_left(&answer->cursor);
  activity->done = read - td_min(read, answer->data.size + unsent);
  if (call->kind != TD_OP_POP && !td_store_has(call->service->store, bundle))
    activity->held = td_add(activity->held, bundle->size);
}

static td_activity describe_request(const td_call *call, const td_call_parts *parts) {
  const td_transfer *transfer = &call->transfer;
  td_activity activity = {
      .kind = call->kind,
      .state = parts->state,
      .name = subject_of(parts->request),
      .done = parts->message_size - parts->message_left,
      .size = parts->message_size,
      .held = td_max(transfer->memory, call->decoder ? td_decoder_size(call->decoder) : 0),
      .started = call->started,
      .waits_since = transfer->is_listed ? transfer->waits_since : 0};
  if (call->kind == TD_OP_WATCH && call->watch)
    activity.name = td_span_of(td_watcher_name(call->watch));
  if (parts->send) describe_send(parts->send, &activity);
  if (parts->answer) describe_answer(call, parts->answer, parts->unsent, &activity);
  return activity;
}

// A holding of many bundles goes by the name of the largest.
static void add_holding(td_activity *activity, const td_bundle *bundle, uint64_t size,
                        uint64_t *largest) {
  activity->held = td_add(activity->held, size);
  if (size < *largest) return;
  *largest = size;
  activity->name = td_span_of(td_bundle_name(bundle));
}

static td_activity describe_reservations(const td_call *call) {
  td_activity activity = holding(TD_OP_RESERVE, 0);
  const td_reserved *all = (const td_reserved *)call->reservations.data;
  uint64_t largest = 0;
  for (size_t i = 0; i < call->reservations.size / sizeof *all; i++) {
    const td_writer *writer = &all[i].writer;
    add_holding(&activity, td_draft_bundle(writer->draft), td_writer_size(writer), &largest);
    if (td_draft_id(writer->draft)) activity.draft = td_draft_id(writer->draft);
  }
  return activity;
}

static td_activity describe_shares(const td_call *call) {
  td_activity activity = holding(TD_OP_SHARE, 0);
  td_bundle *const *all = (td_bundle *const *)call->shares.data;
  uint64_t largest = 0;
  for (size_t i = 0; i < call->shares.size / sizeof(td_bundle *); i++)
    add_holding(&activity, all[i], all[i]->size, &largest);
  return activity;
}

td_activities td_call_activities(const td_call *call, const td_call_parts *parts) {
  td_activities all = {0};
  const td_principal *principal = td_call_principal(call);
  if (!principal) return all;
  if (call->started) all.items[all.count++] = describe_request(call, parts);
  if (call->reservations.size > 0) all.items[all.count++] = describe_reservations(call);
  if (call->shares.size > 0) all.items[all.count++] = describe_shares(call);
  if (call->party && td_party_holds_items(call->party))
    all.items[all.count++] = holding(TD_OP_POP, td_party_held_size(call->party));
  for (td_activity *each = all.items; each < all.items + all.count; each++) {
    each->principal = principal;
    each->name.size = td_min(each->name.size, TD_MAX_NAME_SIZE);
  }
  return all;
}

// The names follow the activities, in one allocation.
void td_activity_copy_init(td_activity_copy *copy, const td_call *call,
                           const td_call_parts *parts) {
  td_activities all = td_call_activities(call, parts);
  copy->size = sizeof all;
  for (size_t i = 0; i < all.count; i++)
    copy->size += all.items[i].name.size;
  copy->activities = td_allocate(td_request_allocator(call->service, 0), copy->size, NULL);
  if (!copy->activities) return;
  uint8_t *end = (uint8_t *)(copy->activities + 1);
  for (td_activity *each = all.items; each < all.items + all.count; each++) {
    each->name.data = memcpy(end, each->name.data, each->name.size);
    end += each->name.size;
  }
  *copy->activities = all;
}

void td_activity_copy_fini(td_activity_copy *copy, const td_service *service) {
  td_deallocate(td_request_allocator(service, 0), copy->activities, copy->size);
  *copy = (td_activity_copy){0};
}

void td_activities_visit(const td_activities *activities, td_activity_visitor *visit,
                         void *context) {
  for (size_t i = 0; activities && i < activities->count; i++)
    visit(context, &activities->items[i]);
}
