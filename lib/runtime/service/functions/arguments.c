#include "runtime/service/functions/arguments.h"

#include "base/limits.h"
#include "base/text.h"
#include "device/transfer.h"
#include "tensor/names.h"

static td_bundle **bundles_of(const td_arguments *self, size_t *out_count) {
  *out_count = self->bundles.size / sizeof(td_bundle *);
  return (td_bundle **)self->bundles.data;
}

void td_arguments_init(td_arguments *arguments, td_allocator *allocator) {
  *arguments = (td_arguments){.bundles.allocator = allocator, .array.allocator = allocator};
}

void td_arguments_fini(td_arguments *arguments) {
  size_t count;
  td_bundle **bundles = bundles_of(arguments, &count);
  for (size_t i = 0; i < count; i++)
    td_bundle_release(bundles[i]);
  for (size_t i = 0; i < arguments->count; i++)
    td_tensor_release(arguments->tensors[i]);
  td_bytes_fini(&arguments->bundles);
  td_bytes_fini(&arguments->array);
}

static td_code find_bundle(td_arguments *self, td_call *call, const char *name,
                           td_bundle **out_bundle) {
  size_t count;
  td_bundle **bundles = bundles_of(self, &count);
  for (size_t i = 0; i < count; i++) {
    *out_bundle = bundles[i];
    if (strcmp(td_bundle_name(*out_bundle), name) == 0) return TD_OK;
  }
  if (count == TD_MAX_SOURCE_BUNDLES)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "a request may draw on at most %d bundles",
                   TD_MAX_SOURCE_BUNDLES);
  TD_TRY(td_store_get(call->service->store, name, out_bundle, &call->error));
  td_code code = td_bytes_append(&self->bundles, out_bundle, sizeof(td_bundle *), &call->error);
  if (code) td_bundle_release(*out_bundle);
  return code;
}

static td_code add_tensor(td_arguments *self, const td_bundle *bundle, size_t index,
                          td_error *error) {
  TD_TRY(td_check_tensor_count(self->count + 1, error));
  td_tensor *tensor;
  TD_TRY(td_bundle_load(bundle, index, self->array.allocator, &tensor, error));
  td_code code = td_bytes_append(&self->array, &tensor, sizeof(td_tensor *), error);
  if (code) td_tensor_release(tensor);
  self->tensors = (td_tensor *const *)self->array.data;
  self->count = self->array.size / sizeof(td_tensor *);
  return code;
}

td_code td_arguments_add(td_arguments *arguments, td_call *call,
                         const Tensord__V1__StoredTensors *stored) {
  const char *name;
  const char *key;
  td_bundle *bundle;
  TD_TRY(td_call_check_known(call, &stored->base));
  TD_TRY(td_call_text(call, stored->name, &name));
  TD_TRY(td_call_text(call, stored->tensor, &key));
  TD_TRY(td_call_authorize(call, TD_TO_READ, name));
  TD_TRY(find_bundle(arguments, call, name, &bundle));
  size_t first = 0;
  if (*key) TD_TRY(td_bundle_find(bundle, key, &first, &call->error));
  for (size_t i = first, end = *key ? first + 1 : bundle->count; i < end; i++) {
    td_code code = add_tensor(arguments, bundle, i, &call->error);
    if (code) return td_wrap(&call->error, code, "cannot load %s", td_quote(name).text);
  }
  return TD_OK;
}
