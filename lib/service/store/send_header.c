// What a SendHeader says of the bundle to be.
#include "base/limits.h"
#include "protobuf/encoding.h"
#include "service/store/queues.h"
#include "service/store/send.h"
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
                            td_send_state *send) {
  size_t count = header->n_tensors;
  if (count == 0) return TD_OK;
  TD_TRY(td_check_tensor_count(count, &call->error));
  td_view *views = td_call_allocate(call, count, sizeof *views);
  const char **names = td_call_allocate(call, count, sizeof *names);
  if (!views || !names) return TD_RESOURCE_EXHAUSTED;

  send->announced = (td_announcement){views, count, header->tensors[0]->dtype != TD_NO_DTYPE, NULL};
  send->parts.tensor_names = names;
  send->parts.count = count;
  for (size_t i = 0; i < count; i++) {
    td_code code = read_tensor(call, header->tensors[i], send->announced.is_manifest, &views[i]);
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

td_code td_send_read_header(td_call *call, const Tensord__V1__SendHeader *header,
                            td_send_state *send) {
  td_store *store = call->service->store;
  const char *device;
  send->header = header;
  TD_TRY(td_call_check_known(call, &header->base));
  TD_TRY(td_call_text(call, header->name, &send->parts.name));
  const char *name = send->parts.name;
  if (*name) TD_TRY(td_check_bundle_name(name, &call->error));
  if (*name) TD_TRY(td_call_authorize(call, TD_TO_WRITE, name));
  TD_TRY(td_call_text(call, header->device, &device));
  TD_TRY(td_store_choose_device(store, device, &send->device, &call->error));
  TD_TRY(read_tensors(call, header, send));
  TD_TRY(read_metadata(call, header, &send->parts));
  TD_TRY(td_check_keep(header->keep, &call->error));
  send->terms = (td_terms){.if_absent = header->if_absent,
                           .keeps_device = !send->device,
                           .is_update = header->is_update,
                           .evictable = header->evictable,
                           .keep = header->keep,
                           .if_version = header->if_version,
                           .ttl_ms = header->ttl_ms,
                           .expires = header->expires};
  if (header->push) return td_push_read_terms(call, header, &send->terms.push);
  if (header->ttl_ms && header->expires)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "give `ttl_ms` or `expires`, not both");
  if (!header->if_absent || !header->if_version) return TD_OK;
  return td_fail(&call->error, TD_INVALID_ARGUMENT,
                 "a bundle cannot be both absent and at a version");
}

bool td_send_prepare_quickly(td_call *call, td_span bytes, td_send_state *send) {
  enum { HEADER_NAME = 1 };
  td_field field;
  size_t head_size = td_short_head(bytes, &field);
  if (head_size == 0 || !td_field_is(&field, HEADER_NAME, TD_WIRE_BYTES) ||
      field.value != bytes.size - head_size)
    return false;
  const char *name = (const char *)bytes.data + head_size;
  if (!td_is_plain_bundle_name(name, field.value)) return false;
  send->parts.name = td_arena_copy(&call->arena, name, field.value, NULL);
  return send->parts.name &&
         (td_call_principal(call)->has_every_name[TD_TO_WRITE] ||
          td_principal_may(td_call_principal(call), TD_TO_WRITE, send->parts.name));
}
