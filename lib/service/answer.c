#include "service/answer.h"

#include "base/limits.h"
#include "base/numbers.h"
#include "tensor/bundle.h"

enum { PAGE_TEXT_SIZE = 32 << 10 }; // A page ends with the entry that takes it past this.

static td_view chosen_view(const td_answer *answer, size_t place) {
  return td_bundle_view(answer->bundle, answer->chosen ? answer->chosen[place] : place);
}

static td_code choose(td_answer *answer, td_call *call, const ProtobufCBinaryData *keys,
                      size_t count) {
  if (count > TD_MAX_TENSORS)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "a request may name at most %d tensors",
                   TD_MAX_TENSORS);
  uint32_t *chosen = td_call_allocate(call, count, sizeof *chosen);
  if (!chosen) return TD_RESOURCE_EXHAUSTED;
  answer->chosen = chosen;
  answer->count = count;
  answer->size = 0;
  for (size_t i = 0; i < count; i++) {
    const char *key;
    size_t index;
    TD_TRY(td_call_text(call, keys[i], &key));
    TD_TRY(td_bundle_find(answer->bundle, key, &index, &call->error));
    chosen[i] = (uint32_t)index;
    answer->size += chosen_view(answer, i).size;
  }
  return TD_OK;
}

td_code td_answer_begin(td_answer *answer, td_call *call, ProtobufCBinaryData name,
                        const ProtobufCBinaryData *keys, size_t key_count) {
  const char *text;
  TD_TRY(td_call_text(call, name, &text));
  TD_TRY(td_store_get(call->service->store, text, &answer->bundle, &call->error));
  answer->count = answer->bundle->count;
  answer->size = answer->bundle->size;
  return key_count ? choose(answer, call, keys, key_count) : TD_OK;
}

Tensord__V1__BundleInfo td_bundle_summary(const td_bundle *bundle) {
  Tensord__V1__BundleInfo info = TENSORD__V1__BUNDLE_INFO__INIT;
  info.name = td_text_field(td_bundle_name(bundle));
  info.version = bundle->version;
  info.device = td_text_field(td_device_name(bundle->device));
  info.tensor_count = bundle->count;
  info.size = bundle->size;
  return info;
}

static void add_tensors(td_answer *answer, td_page *page) {
  size_t count = 0;
  for (size_t size = 0; answer->tensors_described < answer->count && count < TD_PAGE_ENTRIES &&
                        size < PAGE_TEXT_SIZE;
       count++) {
    td_view view = chosen_view(answer, answer->tensors_described++);
    Tensord__V1__TensorInfo *info = page->tensor_pointers[count] = &page->tensors[count];
    *info = (Tensord__V1__TensorInfo)TENSORD__V1__TENSOR_INFO__INIT;
    info->name = td_text_field(view.name);
    info->dtype = (int32_t)view.dtype;
    info->n_shape = view.rank;
    info->shape = (int64_t *)view.dims;
    info->size = view.size;
    size += info->name.len + view.rank * sizeof *view.dims;
  }
  page->bundle.tensors = page->tensor_pointers;
  page->bundle.n_tensors = count;
}

static void add_metadata(td_answer *answer, td_page *page) {
  size_t total;
  const td_metadata *metadata = td_bundle_metadata(answer->bundle, &total);
  size_t count = 0;
  for (size_t size = 0;
       answer->metadata_described < total && count < TD_PAGE_ENTRIES && size < PAGE_TEXT_SIZE;
       count++) {
    const td_metadata *next = &metadata[answer->metadata_described++];
    Tensord__V1__MetadataEntry *entry = page->metadata_pointers[count] = &page->metadata[count];
    *entry = (Tensord__V1__MetadataEntry)TENSORD__V1__METADATA_ENTRY__INIT;
    entry->key = td_text_field(next->key);
    entry->value = td_text_field(next->value);
    size += entry->key.len + entry->value.len;
  }
  page->bundle.metadata = page->metadata_pointers;
  page->bundle.n_metadata = count;
}

void td_answer_next_page(td_answer *answer, td_page *out_page) {
  out_page->bundle = td_bundle_summary(answer->bundle);
  out_page->bundle.tensor_count = answer->count;
  out_page->bundle.size = answer->size;
  add_tensors(answer, out_page);
  add_metadata(answer, out_page);
  answer->is_described = answer->tensors_described == answer->count &&
                         answer->metadata_described == answer->bundle->metadata_count;
  out_page->reply = (Tensord__V1__Reply)TENSORD__V1__REPLY__INIT;
  out_page->reply.bundle = &out_page->bundle;
  out_page->reply.continued = !answer->is_described;
}

bool td_answer_next_data(td_answer *answer, td_span *out_data) {
  if (!answer->wants_data || answer->tensors_sent == answer->count) return false;
  td_view view = chosen_view(answer, answer->tensors_sent++);
  *out_data = (td_span){view.data, view.size};
  return true;
}

void td_answer_fini(td_answer *answer) {
  td_bundle_release(answer->bundle);
  *answer = (td_answer){0};
}
