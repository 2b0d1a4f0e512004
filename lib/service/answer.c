#include "service/answer.h"

#include "base/numbers.h"
#include "base/text.h"
#include "device/transfer.h"
#include "tensor/tensor.h"

enum {
  PAGE_TEXT_SIZE = 32 << 10, // A page ends with the entry that takes it past this.
  LEAST_CHUNK_SIZE = 64 << 10,
};

td_code td_answer_begin(td_answer *answer, td_call *call, td_bundle *bundle,
                        const Tensord__V1__FetchRequest *request, td_extra extra) {
  answer->selection.bundle = bundle;
  answer->extra = extra;
  TD_TRY(td_select(&answer->selection, call, request));
  if (extra != TD_WITH_DATA || !td_answer_is_slow(answer)) return TD_OK;
  answer->chunk.allocator = td_request_allocator(call->service, 0);
  answer->chunk_size =
      td_min(answer->selection.size, td_chunk_size(call->service->pool, LEAST_CHUNK_SIZE));
  return td_bytes_reserve(&answer->chunk, answer->chunk_size, &call->error);
}

Tensord__V1__BundleInfo td_bundle_summary(const td_bundle *bundle) {
  Tensord__V1__BundleInfo info = TENSORD__V1__BUNDLE_INFO__INIT;
  info.name = td_text_field(td_bundle_name(bundle));
  info.version = bundle->version;
  info.device = td_text_field(td_device_name(bundle->device));
  info.tensor_count = bundle->count;
  info.size = bundle->size;
  info.expires = bundle->expires;
  info.is_damaged = bundle->storage && td_placement_of(bundle)->is_damaged;
  return info;
}

static void add_tensors(td_answer *answer, td_page *page) {
  size_t count = 0;
  for (size_t size = 0; answer->tensors_described < answer->selection.count &&
                        count < TD_PAGE_ENTRIES && size < PAGE_TEXT_SIZE;
       count++) {
    td_slice slice = td_selection_slice(&answer->selection, answer->tensors_described);
    td_view view = td_selection_view(&answer->selection, answer->tensors_described++);
    Tensord__V1__TensorInfo *info = page->tensor_pointers[count] = &page->tensors[count];
    *info = (Tensord__V1__TensorInfo)TENSORD__V1__TENSOR_INFO__INIT;
    info->name = td_text_field(view.name);
    info->dtype = (int32_t)view.dtype;
    info->n_shape = view.rank;
    info->shape = (int64_t *)view.dims;
    info->size = view.size;
    if (answer->extra == TD_WITH_OFFSETS)
      info->offset = td_placement_of(answer->selection.bundle)->places[slice.index] + slice.offset;
    size += info->name.len + view.rank * sizeof *view.dims;
  }
  page->bundle.tensors = page->tensor_pointers;
  page->bundle.n_tensors = count;
}

// Gives the part of `text` that lies in the next `room` bytes after `skip`, and lowers those.
static ProtobufCBinaryData take_text(const char *text, size_t *skip, size_t *room,
                                     bool *out_is_cut) {
  td_span rest = td_span_of(text);
  *skip -= td_span_take(&rest, td_min(*skip, rest.size)).size;
  bool is_cut = rest.size > *room;
  size_t size = is_cut ? td_utf8_span((const char *)rest.data, *room) : rest.size;
  *room = is_cut ? 0 : *room - size;
  *out_is_cut |= is_cut;
  return (ProtobufCBinaryData){size, (uint8_t *)rest.data};
}

static void add_metadata(td_answer *answer, size_t longest_entry, td_page *page) {
  size_t total;
  const td_metadata *metadata = td_bundle_metadata(answer->selection.bundle, &total);
  size_t count = 0;
  for (size_t size = 0;
       answer->metadata_described < total && count < TD_PAGE_ENTRIES && size < PAGE_TEXT_SIZE;
       count++) {
    const td_metadata *next = &metadata[answer->metadata_described];
    Tensord__V1__MetadataEntry *entry = page->metadata_pointers[count] = &page->metadata[count];
    *entry = (Tensord__V1__MetadataEntry)TENSORD__V1__METADATA_ENTRY__INIT;
    size_t skip = answer->entry_described;
    size_t room = longest_entry;
    bool is_cut = false;
    entry->key = take_text(next->key, &skip, &room, &is_cut);
    entry->value = take_text(next->value, &skip, &room, &is_cut);
    entry->continued = is_cut;
    size += entry->key.len + entry->value.len;
    answer->entry_described =
        is_cut ? answer->entry_described + entry->key.len + entry->value.len : 0;
    answer->metadata_described += !is_cut;
  }
  page->bundle.metadata = page->metadata_pointers;
  page->bundle.n_metadata = count;
}

static void add_location(const td_answer *answer, td_page *page) {
  const td_bundle *bundle = answer->selection.bundle;
  td_location *location = &page->location;
  if (!bundle->storage) return;
  bundle->device->ops->locate(bundle, location);
  page->bundle.path = td_text_field(location->path);
  page->bundle.stored_size = location->size;
  if (answer->extra != TD_WITH_OFFSETS || *location->path) return;
  page->bundle.ipc_handle = (ProtobufCBinaryData){TD_IPC_HANDLE_SIZE, location->ipc_handle};
  page->bundle.gpu_uuid = (ProtobufCBinaryData){TD_UUID_SIZE, location->gpu_uuid};
}

void td_answer_next_page(td_answer *answer, size_t longest_entry, td_page *out_page) {
  out_page->bundle = td_bundle_summary(answer->selection.bundle);
  out_page->bundle.tensor_count = answer->selection.count;
  out_page->bundle.size = answer->selection.size;
  add_location(answer, out_page);
  add_tensors(answer, out_page);
  add_metadata(answer, longest_entry, out_page);
  answer->is_described = answer->tensors_described == answer->selection.count &&
                         answer->metadata_described == answer->selection.bundle->metadata_count;
  out_page->reply = (Tensord__V1__Reply)TENSORD__V1__REPLY__INIT;
  out_page->reply.bundle = &out_page->bundle;
  out_page->reply.continued = !answer->is_described;
}

// Takes at most `limit` bytes of the next slice that has any left.
static td_slice take_slice(td_answer *answer, uint64_t limit) {
  td_slice slice = td_selection_slice(&answer->selection, answer->slices_sent);
  for (; answer->slice_sent == slice.size; answer->slice_sent = 0)
    slice = td_selection_slice(&answer->selection, ++answer->slices_sent);
  slice.offset += answer->slice_sent;
  slice.size = td_min(slice.size - answer->slice_sent, limit);
  answer->slice_sent += slice.size;
  answer->size_sent += slice.size;
  return slice;
}

// Slices that follow one another in the bundle's stream are read together.
static td_code read_chunk(td_answer *answer, td_span *out_data, td_error *error) {
  const td_bundle *bundle = answer->selection.bundle;
  uint8_t *chunk = answer->chunk.data;
  size_t size = td_min(answer->selection.size - answer->size_sent, answer->chunk_size);
  uint64_t run_start = 0;
  size_t run_size = 0;
  for (size_t planned = 0; planned < size;) {
    td_slice slice = take_slice(answer, size - planned);
    uint64_t start = td_placement_of(bundle)->starts[slice.index] + slice.offset;
    if (run_size > 0 && start != run_start + run_size) {
      TD_TRY(bundle->device->ops->read(bundle, run_start, chunk + planned - run_size, run_size,
                                       error));
      run_size = 0;
    }
    run_start = start - run_size;
    run_size += slice.size;
    planned += slice.size;
  }
  *out_data = (td_span){chunk, size};
  return bundle->device->ops->read(bundle, run_start, chunk + size - run_size, run_size, error);
}

td_code td_answer_next_data(td_answer *answer, td_span *out_data, td_error *error) {
  if (td_answer_is_slow(answer)) return read_chunk(answer, out_data, error);
  td_slice slice = take_slice(answer, UINT64_MAX);
  const uint8_t *data = td_bundle_view(answer->selection.bundle, slice.index).data;
  *out_data = (td_span){data + slice.offset, slice.size};
  return TD_OK;
}

uint64_t td_answer_pin_data(const td_answer *answer) {
  const td_selection *selection = &answer->selection;
  if (td_answer_is_slow(answer) || selection->dims) return 0;
  size_t index = td_selection_slice(selection, answer->slices_sent).index;
  return td_tensor_pin(selection->bundle->slots[index].tensor);
}

void td_answer_fini(td_answer *answer) {
  if (!answer->selection.bundle) return;
  td_bundle_release(answer->selection.bundle);
  td_bytes_fini(&answer->chunk);
  *answer = (td_answer){0};
}
