#include "service/send.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/limits.h"
#include "codec/protobuf.h"
#include "tensor/names.h"
#include "tensor/view.h"

static td_code read_tensor(td_call *call, const Tensord__V1__TensorInfo *info, bool is_manifest,
                           td_view *view) {
  *view = (td_view){.dtype = (td_dtype)info->dtype,
                    .rank = info->n_shape,
                    .dims = info->shape,
                    .size = info->size};
  TD_TRY(td_call_check_known(call, &info->base));
  TD_TRY(td_call_text(call, info->name, &view->name));
  TD_TRY(td_check_tensor_name(view->name, &call->error));
  if (is_manifest) return td_view_check(view, &call->error);
  if (!view->dtype && !view->rank && !view->size) return TD_OK;
  return td_fail(&call->error, TD_INVALID_ARGUMENT,
                 "either every tensor has a dtype, a shape and a size, or none has");
}

static td_code read_tensors(td_call *call, const Tensord__V1__SendHeader *header,
                            td_send_plan *plan) {
  size_t count = header->n_tensors;
  if (count == 0) return TD_OK;
  TD_TRY(td_check_tensor_count(count, &call->error));
  td_view *views = td_call_allocate(call, count, sizeof *views);
  const char **names = td_call_allocate(call, count, sizeof *names);
  if (!views || !names) return TD_RESOURCE_EXHAUSTED;

  plan->announced = (td_announcement){views, count, header->tensors[0]->dtype != TD_NO_DTYPE, NULL};
  plan->parts.tensor_names = names;
  for (size_t i = 0; i < count; i++) {
    td_code code = read_tensor(call, header->tensors[i], plan->announced.is_manifest, &views[i]);
    if (code) return td_wrap(&call->error, code, "tensor %zu of the header", i);
    names[i] = views[i].name;
  }
  return TD_OK;
}

static td_code read_metadata(td_call *call, const Tensord__V1__SendHeader *header,
                             td_bundle_parts *parts) {
  if (header->n_metadata == 0) return TD_OK;
  td_metadata *entries = td_call_allocate(call, header->n_metadata, sizeof *entries);
  if (!entries) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < header->n_metadata; i++) {
    TD_TRY(td_call_check_known(call, &header->metadata[i]->base));
    if (header->metadata[i]->continued)
      return td_fail(&call->error, TD_INVALID_ARGUMENT,
                     "only in an answer can a metadata entry be continued");
    TD_TRY(td_call_text(call, header->metadata[i]->key, &entries[i].key));
    TD_TRY(td_call_text(call, header->metadata[i]->value, &entries[i].value));
  }
  parts->metadata = entries;
  parts->metadata_count = header->n_metadata;
  return td_check_metadata(entries, header->n_metadata, &call->error);
}

// With a name, a device and a manifest, the bundle can be made before its data comes, and that need
// never be in memory all at once.
static td_code begin_upload(td_call *call, td_send_plan *plan) {
  if (!call->may_block) return TD_WOULD_BLOCK;
  td_bundle *bundle;
  plan->parts.count = plan->announced.count;
  TD_TRY(td_bundle_create(td_device_allocator(plan->device), &plan->parts, &bundle, &call->error));
  td_code code = TD_OK;
  for (size_t i = 0; i < bundle->count && code == TD_OK; i++) {
    code = td_bundle_describe_slot(bundle, i, &plan->announced.tensors[i], &call->error);
    if (bundle->size > TD_MAX_OP_SIZE)
      code = td_fail(&call->error, TD_RESOURCE_EXHAUSTED, "the manifest is too large for any op");
  }
  plan->announced.stage = &plan->upload.stage;
  if (code == TD_OK) return td_upload_begin(&plan->upload, plan->device, bundle, &call->error);
  td_bundle_release(bundle);
  return code;
}

static td_code read_header(td_call *call, const Tensord__V1__SendHeader *header,
                           td_send_plan *plan) {
  td_store *store = call->service->store;
  const char *device;
  TD_TRY(td_call_check_known(call, &header->base));
  TD_TRY(td_call_text(call, header->name, &plan->parts.name));
  const char *name = plan->parts.name;
  if (*name) TD_TRY(td_check_bundle_name(name, &call->error));
  TD_TRY(td_call_text(call, header->device, &device));
  if (*device) TD_TRY(td_store_find_device(store, device, &plan->device, &call->error));
  TD_TRY(read_tensors(call, header, plan));
  TD_TRY(read_metadata(call, header, &plan->parts));
  plan->terms = (td_terms){header->if_absent, header->if_version, header->ttl_ms, false};
  if (!header->if_absent || !header->if_version) return TD_OK;
  return td_fail(&call->error, TD_INVALID_ARGUMENT,
                 "a bundle cannot be both absent and at a version");
}

td_code td_send_prepare(td_call *call, const Tensord__V1__SendHeader *header, td_send_plan *plan) {
  TD_TRY(read_header(call, header, plan));
  if (!*plan->parts.name || !plan->announced.is_manifest) return TD_OK;
  TD_TRY(td_store_check_terms(call->service->store, plan->parts.name, plan->terms, &call->error));
  return plan->device && !td_device_is_host(plan->device) ? begin_upload(call, plan) : TD_OK;
}

bool td_send_prepare_quickly(td_call *call, td_span bytes, td_send_plan *plan) {
  enum { HEADER_NAME = 1 };
  td_field field;
  size_t head_size = td_short_head(bytes, &field);
  if (head_size == 0 || !td_field_is(&field, HEADER_NAME, TD_WIRE_BYTES) ||
      field.value != bytes.size - head_size)
    return false;
  const char *name = (const char *)bytes.data + head_size;
  if (!td_is_plain_bundle_name(name, field.value)) return false;
  plan->parts.name = td_arena_copy(&call->arena, name, field.value, NULL);
  return plan->parts.name;
}

td_code td_send_prepare_late(td_call *call, const Tensord__V1__SendHeader *header, const td_op *op,
                             td_send_plan *plan) {
  TD_TRY(read_header(call, header, plan));
  return td_announcement_check(&plan->announced, op, &call->error);
}

td_code td_send_begin_op(td_call *call, const td_send_plan *plan, uint64_t size) {
  if (!call->decoder)
    TD_TRY(td_decoder_create(td_pool_allocator(call->service->pool), &call->decoder, &call->error));
  td_decoder_begin(call->decoder, size);
  if (plan) td_decoder_expect(call->decoder, plan->announced);
  return TD_OK;
}

td_code td_send_feed(td_call *call, td_send_plan *plan, td_span *input) {
  for (;;) {
    TD_TRY(td_decoder_consume(call->decoder, input, &call->error));
    bool is_paused = td_decoder_is_paused(call->decoder);
    if (!is_paused && !(plan && td_stage_is_full(plan->announced.stage))) return TD_OK;
    if (!call->may_block) return TD_WOULD_BLOCK;
    TD_TRY(is_paused ? td_decoder_resume(call->decoder, &call->error)
                     : td_upload_flush(&plan->upload, &call->error));
  }
}

static td_code commit_upload(td_call *call, td_send_plan *plan) {
  if (!call->may_block) return TD_WOULD_BLOCK;
  TD_TRY(td_upload_flush(&plan->upload, &call->error));
  TD_TRY(td_store_commit(call->service->store, plan->upload.bundle, plan->terms, &call->error));
  call->reply.version = plan->upload.bundle->version;
  return TD_OK;
}

td_code td_send_commit(td_call *call, td_send_plan *plan, const td_op *op) {
  td_store *store = call->service->store;
  td_device *device;
  TD_TRY(td_store_find_device(store, op->device, &device, &call->error));
  if (plan->device && device != plan->device)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "the header names %s, but the op names %s",
                   td_device_name(plan->device), td_device_name(device));
  plan->terms.may_block = call->may_block;
  if (plan->upload.bundle) return commit_upload(call, plan);

  td_bundle_parts parts = plan->parts;
  parts.tensors = op->tensors;
  parts.count = op->count;
  char id[sizeof "-9223372036854775808"];
  if (td_is_empty(parts.name)) {
    snprintf(id, sizeof id, "%" PRId64, op->id);
    parts.name = id;
  }
  return td_store_place(store, device, &parts, plan->terms, &call->reply.version, &call->error);
}

void td_send_fini(td_send_plan *plan) {
  td_upload_fini(&plan->upload);
  *plan = (td_send_plan){0};
}
