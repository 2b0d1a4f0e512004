#include "client/lib/info.h"

#include <stdio.h>
#include <sys/mman.h>

#include "base/limits.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "client/lib/client.h"
#include "client/lib/mappings.h"
#include "tensor/view.h"

enum { IPC_HANDLE_SIZE = 64, UUID_SIZE = 16, DIGEST_SIZE = 16 };

// For a multiple of TD_ALIGNMENT, the C heap would take its slower, aligned path.
enum { ALLOCATED_SIZE = sizeof(td_info) | 1 };

static void *allocate(td_info *info, size_t count, size_t item_size) {
  void *memory = td_arena_allocate(&info->arena, count, item_size, NULL);
  info->is_out_of_memory |= !memory;
  return memory;
}

bool td_info_read_text(td_info *info, pb_istream_t *bytes, const char **out_text) {
  size_t size = bytes->bytes_left;
  char *text = allocate(info, size + 1, 1);
  if (!text) return false;
  text[size] = '\0';
  *out_text = memcpy(text, td_take_bytes(bytes, size), size);
  return true;
}

// The daemon packs a shape into one field.
static bool read_shape(td_info *info, pb_istream_t *bytes, td_view *view) {
  int64_t *dims = allocate(info, td_min(bytes->bytes_left, TD_MAX_RANK), sizeof *dims);
  if (!dims) return false;
  view->dims = dims;
  for (view->rank = 0; bytes->bytes_left > 0; view->rank++) {
    uint64_t dim;
    if (view->rank == TD_MAX_RANK || !td_take_varint(bytes, &dim)) return false;
    dims[view->rank] = (int64_t)dim;
  }
  return true;
}

static bool visit_tensor(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  td_info *info = context;
  td_view *view = &info->tensors[info->tensors_read - 1];
  if (tag == tensord_v1_TensorInfo_name_tag) return td_info_read_text(info, bytes, &view->name);
  if (tag == tensord_v1_TensorInfo_shape_tag) return read_shape(info, bytes, view);
  if (tag == tensord_v1_TensorInfo_dtype_tag) view->dtype = (td_dtype)number;
  if (tag == tensord_v1_TensorInfo_size_tag) view->size = number;
  if (tag == tensord_v1_TensorInfo_offset_tag) info->offsets[info->tensors_read - 1] = number;
  return true;
}

// The count comes ahead of the tensors, and sizes their array once and for all.
static bool read_tensor(td_info *info, pb_istream_t *bytes) {
  if (info->tensors_read == info->bundle.count) return false;
  if (!info->tensors) {
    info->bundle.tensors = info->tensors = allocate(info, info->bundle.count, sizeof(td_view));
    info->offsets = allocate(info, info->bundle.count, sizeof(uint64_t));
  }
  if (!info->tensors || !info->offsets) return false;
  info->offsets[info->tensors_read] = 0;
  info->tensors[info->tensors_read++] = (td_view){.name = ""};
  return td_visit_fields(bytes, visit_tensor, info);
}

static bool visit_metadata(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  (void)number;
  td_info *info = context;
  td_metadata *entry = (td_metadata *)info->metadata.data + info->bundle.metadata_count - 1;
  if (tag == tensord_v1_MetadataEntry_key_tag) return td_info_read_text(info, bytes, &entry->key);
  if (tag == tensord_v1_MetadataEntry_value_tag)
    return td_info_read_text(info, bytes, &entry->value);
  return true;
}

static bool read_metadata(td_info *info, pb_istream_t *bytes) {
  td_metadata entry = {"", ""};
  info->is_out_of_memory |= td_bytes_append(&info->metadata, &entry, sizeof entry, NULL) != TD_OK;
  if (info->is_out_of_memory || info->bundle.metadata_count == TD_MAX_METADATA_COUNT) return false;
  info->bundle.metadata = (td_metadata *)info->metadata.data;
  info->bundle.metadata_count++;
  return td_visit_fields(bytes, visit_metadata, info);
}

static bool read_exactly(td_info *info, pb_istream_t *bytes, size_t size, const void **out_data) {
  const char *data = NULL;
  bool ok = bytes->bytes_left == size && td_info_read_text(info, bytes, &data);
  *out_data = data;
  return ok;
}

static bool read_digest(td_info *info, pb_istream_t *bytes) {
  uint8_t digest[DIGEST_SIZE];
  if (bytes->bytes_left != sizeof digest || !pb_read(bytes, digest, sizeof digest)) return false;
  char *text = allocate(info, 2 * sizeof digest + 1, 1);
  for (size_t i = 0; text && i < sizeof digest; i++)
    snprintf(text + 2 * i, sizeof "ff", "%02x", digest[i]);
  info->bundle.digest = text;
  return text;
}

static bool visit_bundle(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  td_info *info = context;
  td_bundle_info *bundle = &info->bundle;
  switch (tag) {
  case tensord_v1_BundleInfo_name_tag:
    return td_info_read_text(info, bytes, &bundle->name);
  case tensord_v1_BundleInfo_device_tag:
    return td_info_read_text(info, bytes, &bundle->device);
  case tensord_v1_BundleInfo_version_tag:
    bundle->version = number;
    return true;
  case tensord_v1_BundleInfo_size_tag:
    bundle->size = number;
    return true;
  case tensord_v1_BundleInfo_tensor_count_tag:
    if (!info->tensors) bundle->count = number;
    return bundle->count == number && number <= TD_MAX_TENSORS;
  case tensord_v1_BundleInfo_tensors_tag:
    return read_tensor(info, bytes);
  case tensord_v1_BundleInfo_metadata_tag:
    return read_metadata(info, bytes);
  case tensord_v1_BundleInfo_expires_tag:
    bundle->expires = number;
    return true;
  case tensord_v1_BundleInfo_is_damaged_tag:
    bundle->is_damaged = number;
    return true;
  case tensord_v1_BundleInfo_evictable_tag:
    bundle->is_evictable = number;
    return true;
  case tensord_v1_BundleInfo_keep_tag:
    bundle->keep = number;
    return true;
  case tensord_v1_BundleInfo_is_removed_tag:
    bundle->is_removed = number;
    if (!bundle->device) bundle->device = "";
    return true;
  case tensord_v1_BundleInfo_has_expired_tag:
    bundle->has_expired = number;
    return true;
  case tensord_v1_BundleInfo_position_tag:
    bundle->position = number;
    return true;
  case tensord_v1_BundleInfo_path_tag:
    return td_info_read_text(info, bytes, &bundle->path);
  case tensord_v1_BundleInfo_stored_size_tag:
    info->stored_size = number;
    return true;
  case tensord_v1_BundleInfo_ipc_handle_tag:
    return read_exactly(info, bytes, IPC_HANDLE_SIZE, &bundle->ipc_handle);
  case tensord_v1_BundleInfo_gpu_uuid_tag:
    return read_exactly(info, bytes, UUID_SIZE, &bundle->gpu_uuid);
  case tensord_v1_BundleInfo_digest_tag:
    return read_digest(info, bytes);
  default:
    return true;
  }
}

bool td_info_merge(td_info *info, pb_istream_t *message) {
  return td_visit_fields(message, visit_bundle, info) && info->bundle.name && info->bundle.device;
}

td_code td_info_fail(const td_info *info, td_client *client, td_error *error) {
  if (!info->is_out_of_memory) return td_client_bad_reply(client, error);
  td_channel_abandon(&client->channel);
  return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory for the daemon's reply");
}

static bool is_whole(const td_info *info) {
  uint64_t size = 0;
  for (size_t i = 0; i < info->tensors_read; i++) {
    if (td_view_check(&info->tensors[i], NULL) != TD_OK) return false;
    size = td_add(size, info->tensors[i].size);
  }
  return info->bundle.name && info->tensors_read == info->bundle.count &&
         size == info->bundle.size && size <= TD_MAX_OP_SIZE;
}

struct describing {
  td_info *info;
  bool is_continued;
};

static bool visit_reply(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct describing *self = context;
  if (tag == tensord_v1_Reply_continued_tag) self->is_continued = number;
  return tag != tensord_v1_Reply_bundle_tag || td_info_merge(self->info, bytes);
}

td_code td_info_read(td_info *info, td_client *client, td_error *error) {
  for (struct describing self = {info, true}; self.is_continued;) {
    pb_istream_t reply;
    TD_TRY(td_client_read_reply(client, &reply, error));
    self.is_continued = false;
    if (!td_visit_fields(&reply, visit_reply, &self)) return td_info_fail(info, client, error);
  }
  return is_whole(info) ? TD_OK : td_client_bad_reply(client, error);
}

static void release(td_info *info) {
  td_arena_fini(&info->arena);
  td_bytes_fini(&info->metadata);
  td_block_fini(&info->block);
  if (info->mapping) {
    munmap(info->mapping, info->mapping_size);
    td_mappings_release(1);
  }
}

void td_info_fini(td_info *info) {
  release(info);
  *info = (td_info){0};
}

td_info *td_info_create(td_error *error) {
  return td_allocate_zeroed(NULL, ALLOCATED_SIZE, error);
}

void td_bundle_info_free(td_bundle_info *info) {
  if (!info) return;
  release((td_info *)info);
  td_deallocate(NULL, info, ALLOCATED_SIZE);
}
