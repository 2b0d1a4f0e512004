// The numbers are those of tensord.proto, and a test compares the result with protobuf-c's. Each
// function that writes returns the end of what it wrote.
#include "wire/description.h"

#include "protobuf/encoding.h"

enum { HEAD_SIZE = 2 + TD_MAX_VARINT_SIZE };

static uint8_t *put_head(uint8_t *at, unsigned number, td_wire_type type, uint64_t value) {
  return td_varint_store(td_varint_store(at, number << 3 | type), value);
}

static uint8_t *put_number(uint8_t *at, unsigned number, uint64_t value) {
  return value ? put_head(at, number, TD_WIRE_VARINT, value) : at;
}

static uint8_t *put_bytes(uint8_t *at, unsigned number, ProtobufCBinaryData bytes) {
  if (bytes.len == 0) return at;
  return mempcpy(put_head(at, number, TD_WIRE_BYTES, bytes.len), bytes.data, bytes.len);
}

// A nested message is written after room for the shortest head, and is moved if its head turns out
// to be longer.
static uint8_t *body_of(uint8_t *field) {
  return field + 2;
}

static uint8_t *enclose(uint8_t *field, unsigned number, const uint8_t *end) {
  size_t size = (size_t)(end - body_of(field));
  if (size >= 0x80) memmove(field + 1 + td_varint_size(size), body_of(field), size);
  return put_head(field, number, TD_WIRE_BYTES, size) + size;
}

static uint8_t *put_dims(uint8_t *at, const Tensord__V1__TensorInfo *tensor) {
  for (size_t i = 0; i < tensor->n_shape; i++)
    at = td_varint_store(at, (uint64_t)tensor->shape[i]);
  return at;
}

static uint8_t *put_tensor(uint8_t *at, const Tensord__V1__TensorInfo *tensor) {
  at = put_bytes(at, 1, tensor->name);
  at = put_number(at, 2, (uint64_t)tensor->dtype);
  if (tensor->n_shape > 0) at = enclose(at, 3, put_dims(body_of(at), tensor));
  at = put_number(at, 4, tensor->size);
  return put_number(at, 5, tensor->offset);
}

static uint8_t *put_entry(uint8_t *at, const Tensord__V1__MetadataEntry *entry) {
  at = put_bytes(at, 1, entry->key);
  at = put_bytes(at, 2, entry->value);
  return put_number(at, 3, entry->continued != 0);
}

static uint8_t *put_bundle(uint8_t *at, const Tensord__V1__BundleInfo *bundle) {
  at = put_bytes(at, 1, bundle->name);
  if (bundle->version) at = td_version_store(at, 2, bundle->version);
  at = put_bytes(at, 3, bundle->device);
  at = put_number(at, 4, bundle->tensor_count);
  at = put_number(at, 5, bundle->size);
  for (size_t i = 0; i < bundle->n_tensors; i++)
    at = enclose(at, 6, put_tensor(body_of(at), bundle->tensors[i]));
  for (size_t i = 0; i < bundle->n_metadata; i++)
    at = enclose(at, 7, put_entry(body_of(at), bundle->metadata[i]));
  at = put_number(at, 8, bundle->expires);
  at = put_number(at, 9, bundle->is_damaged != 0);
  at = put_bytes(at, 10, bundle->path);
  at = put_number(at, 11, bundle->stored_size);
  at = put_bytes(at, 12, bundle->ipc_handle);
  at = put_bytes(at, 13, bundle->gpu_uuid);
  at = put_number(at, 14, bundle->keep);
  at = put_bytes(at, 17, bundle->digest);
  return put_number(at, 20, bundle->evictable != 0);
}

// Returns an upper bound, which allows the longest head for every field.
static size_t largest_size(const Tensord__V1__BundleInfo *bundle) {
  size_t heads = 2 + tensord__v1__bundle_info__descriptor.n_fields +
                 bundle->n_tensors * (1 + tensord__v1__tensor_info__descriptor.n_fields) +
                 bundle->n_metadata * (1 + tensord__v1__metadata_entry__descriptor.n_fields);
  size_t size = heads * HEAD_SIZE + bundle->name.len + bundle->device.len + bundle->path.len +
                bundle->ipc_handle.len + bundle->gpu_uuid.len + bundle->digest.len;
  for (size_t i = 0; i < bundle->n_tensors; i++)
    size += bundle->tensors[i]->name.len + bundle->tensors[i]->n_shape * TD_MAX_VARINT_SIZE;
  for (size_t i = 0; i < bundle->n_metadata; i++)
    size += bundle->metadata[i]->key.len + bundle->metadata[i]->value.len;
  return size;
}

td_code td_outbox_add_description(td_outbox *outbox, const Tensord__V1__Reply *reply,
                                  td_error *error) {
  td_bytes *bytes = &outbox->bytes;
  TD_TRY(td_bytes_reserve(bytes, TD_MAX_FRAME_HEADER_SIZE + largest_size(reply->bundle), error));
  uint8_t *header = bytes->data + bytes->size;
  uint8_t *start = header + td_frame_write((td_frame){TD_FRAME_MESSAGE, 0}, header);
  uint8_t *end = enclose(start, 4, put_bundle(body_of(start), reply->bundle));
  end = put_number(end, 5, reply->continued != 0);
  td_frame_write((td_frame){TD_FRAME_MESSAGE, (size_t)(end - start)}, header);
  bytes->size = (size_t)(end - bytes->data);
  return TD_OK;
}
