#include "service/send.h"

#include <inttypes.h>
#include <stdio.h>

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

  plan->announced = (td_announcement){views, count, header->tensors[0]->dtype != TD_NO_DTYPE};
  plan->put.tensor_names = names;
  for (size_t i = 0; i < count; i++) {
    td_code code = read_tensor(call, header->tensors[i], plan->announced.is_manifest, &views[i]);
    if (code) return td_wrap(&call->error, code, "tensor %zu of the header", i);
    names[i] = views[i].name;
  }
  return TD_OK;
}

static td_code read_metadata(td_call *call, const Tensord__V1__SendHeader *header, td_put *put) {
  if (header->n_metadata == 0) return TD_OK;
  td_metadata *entries = td_call_allocate(call, header->n_metadata, sizeof *entries);
  if (!entries) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < header->n_metadata; i++) {
    TD_TRY(td_call_check_known(call, &header->metadata[i]->base));
    TD_TRY(td_call_text(call, header->metadata[i]->key, &entries[i].key));
    TD_TRY(td_call_text(call, header->metadata[i]->value, &entries[i].value));
  }
  put->metadata = entries;
  put->metadata_count = header->n_metadata;
  return td_check_metadata(entries, header->n_metadata, &call->error);
}

td_code td_send_prepare(td_call *call, const Tensord__V1__SendHeader *header,
                        td_send_plan *out_plan) {
  *out_plan = (td_send_plan){0};
  td_put *put = &out_plan->put;
  TD_TRY(td_call_text(call, header->name, &put->name));
  if (*put->name) TD_TRY(td_check_bundle_name(put->name, &call->error));
  TD_TRY(td_call_text(call, header->device, &put->device));
  if (*put->device)
    TD_TRY(
        td_store_find_device(call->service->store, put->device, &out_plan->device, &call->error));
  TD_TRY(read_tensors(call, header, out_plan));
  return read_metadata(call, header, put);
}

static td_code check_device(td_call *call, const td_send_plan *plan, const td_op *op) {
  if (!plan->device) return TD_OK;
  td_device *device;
  TD_TRY(td_store_find_device(call->service->store, op->device, &device, &call->error));
  if (device == plan->device) return TD_OK;
  return td_fail(&call->error, TD_INVALID_ARGUMENT, "the header names %s, but the op names %s",
                 td_device_name(plan->device), td_device_name(device));
}

td_code td_send_commit(td_call *call, const td_send_plan *plan, const td_op *op) {
  TD_TRY(check_device(call, plan, op));
  td_put put = plan->put;
  put.struct_size = sizeof put;
  put.device = op->device;
  put.tensors = op->tensors;
  put.count = op->count;
  char id[sizeof "-9223372036854775808"];
  if (td_is_empty(put.name)) {
    snprintf(id, sizeof id, "%" PRId64, op->id);
    put.name = id;
  }
  return td_store_put(call->service->store, &put, &call->reply.version, &call->error);
}
