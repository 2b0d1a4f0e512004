// The description of a bundle in an answer, a page at a time.
#include "base/numbers.h"
#include "base/text.h"
#include "device/placement.h"
#include "service/store/answer.h"
#include "wire/description.h"

enum {
  PAGE_ENTRIES = 128,
  PAGE_TEXT_SIZE = 32 << 10, // A page ends with the entry that takes it past this.
};

// One Reply's worth of description. It points into the bundle and into itself.
struct page {
  Tensord__V1__BundleInfo bundle;
  td_location location;
  Tensord__V1__TensorInfo tensors[PAGE_ENTRIES];
  Tensord__V1__TensorInfo *tensor_pointers[PAGE_ENTRIES];
  Tensord__V1__MetadataEntry metadata[PAGE_ENTRIES];
  Tensord__V1__MetadataEntry *metadata_pointers[PAGE_ENTRIES];
};

Tensord__V1__BundleInfo td_bundle_summary(const td_bundle *bundle) {
  Tensord__V1__BundleInfo info = TENSORD__V1__BUNDLE_INFO__INIT;
  info.name = td_text_field(td_bundle_name(bundle));
  info.version = bundle->version;
  info.device = td_text_field(td_device_name(bundle->device));
  info.tensor_count = bundle->count;
  info.size = bundle->size;
  info.keep = bundle->keep;
  info.evictable = bundle->is_evictable;
  info.expires = bundle->expires;
  info.is_damaged = bundle->storage && td_placement_of(bundle)->is_damaged;
  return info;
}

static void add_tensors(td_answer *answer, struct page *page) {
  size_t count = 0;
  for (size_t size = 0; answer->description.tensors < answer->boxes.count && count < PAGE_ENTRIES &&
                        size < PAGE_TEXT_SIZE;
       count++) {
    td_box box = td_boxes_at(answer->bundle, answer->boxes, answer->description.tensors++);
    td_view view = td_box_view(answer->bundle, &box);
    Tensord__V1__TensorInfo *info = page->tensor_pointers[count] = &page->tensors[count];
    *info = (Tensord__V1__TensorInfo)TENSORD__V1__TENSOR_INFO__INIT;
    info->name = td_text_field(view.name);
    info->dtype = (int32_t)view.dtype;
    info->n_shape = view.rank;
    info->shape = (int64_t *)view.dims;
    info->size = view.size;
    if (answer->extra == TD_WITH_OFFSETS)
      info->offset = td_placement_of(answer->bundle)->places[box.index] + box.start;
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

TD_NOINLINE static void add_metadata(td_answer *answer, size_t longest_entry, struct page *page) {
  size_t total;
  const td_metadata *metadata = td_bundle_metadata(answer->bundle, &total);
  size_t count = 0;
  for (size_t size = 0;
       answer->description.entries < total && count < PAGE_ENTRIES && size < PAGE_TEXT_SIZE;
       count++) {
    const td_metadata *next = &metadata[answer->description.entries];
    Tensord__V1__MetadataEntry *entry = page->metadata_pointers[count] = &page->metadata[count];
    *entry = (Tensord__V1__MetadataEntry)TENSORD__V1__METADATA_ENTRY__INIT;
    size_t skip = answer->description.entry_bytes;
    size_t room = longest_entry;
    bool is_cut = false;
    entry->key = take_text(next->key, &skip, &room, &is_cut);
    entry->value = take_text(next->value, &skip, &room, &is_cut);
    entry->continued = is_cut;
    size += entry->key.len + entry->value.len;
    answer->description.entry_bytes =
        is_cut ? answer->description.entry_bytes + entry->key.len + entry->value.len : 0;
    answer->description.entries += !is_cut;
  }
  page->bundle.metadata = page->metadata_pointers;
  page->bundle.n_metadata = count;
}

static void add_location(const td_answer *answer, struct page *page) {
  const td_bundle *bundle = answer->bundle;
  td_location *location = &page->location;
  if (!bundle->storage) return;
  bundle->device->ops->locate(bundle, location);
  page->bundle.path = td_text_field(location->path);
  page->bundle.stored_size = location->size;
  if (answer->extra != TD_WITH_OFFSETS || *location->path) return;
  page->bundle.ipc_handle = (ProtobufCBinaryData){TD_IPC_HANDLE_SIZE, location->ipc_handle};
  page->bundle.gpu_uuid = (ProtobufCBinaryData){TD_UUID_SIZE, location->gpu_uuid};
}

TD_FLATTEN TD_NOINLINE td_code td_answer_add_page(td_answer *answer, size_t longest_entry,
                                                  td_outbox *outbox, td_error *error) {
  struct page page;
  page.bundle = td_bundle_summary(answer->bundle);
  page.bundle.tensor_count = answer->boxes.count;
  page.bundle.size = answer->boxes.size;
  page.bundle.digest = answer->digest;
  add_location(answer, &page);
  add_tensors(answer, &page);
  if (answer->bundle->metadata_count > 0) add_metadata(answer, longest_entry, &page);
  answer->description.is_complete = answer->description.tensors == answer->boxes.count &&
                                    answer->description.entries == answer->bundle->metadata_count;
  Tensord__V1__Reply reply = TENSORD__V1__REPLY__INIT;
  reply.bundle = &page.bundle;
  reply.continued = !answer->description.is_complete;
  return td_outbox_add_description(outbox, &reply, error);
}
