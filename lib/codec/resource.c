#include "codec/resource.h"

#include "base/numbers.h"
#include "codec/schema.h"

static td_code parse_fields(td_span message, td_resource_handle *handle, td_error *error) {
  td_span *const texts[] = {[TD_RESOURCE_DEVICE] = &handle->device,
                            [TD_RESOURCE_CONTAINER] = &handle->container,
                            [TD_RESOURCE_NAME] = &handle->name,
                            [TD_RESOURCE_TYPE_NAME] = &handle->type_name};
  td_field field = {TD_TENSOR_RESOURCES, TD_WIRE_BYTES, message.size, message};
  TD_TRY(td_schema_check(field, error));
  while (message.size > 0) {
    TD_TRY(td_field_next(&message, 1, &field, error));
    if (td_field_is(&field, TD_RESOURCE_HASH_CODE, TD_WIRE_VARINT)) handle->hash_code = field.value;
    if (field.type == TD_WIRE_BYTES && field.number < TD_COUNT_OF(texts) && texts[field.number])
      *texts[field.number] = field.bytes;
  }
  return TD_OK;
}

td_code td_resource_parse(td_span data, td_resource_handle *out_handle, td_error *error) {
  td_span empty = td_span_of("");
  *out_handle = (td_resource_handle){empty, empty, empty, empty, 0};
  uint64_t length;
  size_t head = td_varint_load(data.data, td_min(data.size, TD_MAX_VARINT_SIZE), &length);
  if (head == 0 || length != data.size - head)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "a resource tensor's content must be a varint length and a handle of that many "
                   "bytes; its %zu bytes are not",
                   data.size);
  td_span_take(&data, head);
  td_code code = parse_fields(data, out_handle, error);
  return code ? td_wrap(error, TD_INVALID_ARGUMENT, "a resource handle") : TD_OK;
}

td_span td_resource_listed(td_span tensor_proto) {
  td_field field;
  while (tensor_proto.size > 0 && td_field_next(&tensor_proto, 0, &field, NULL) == TD_OK) {
    if (td_field_is(&field, TD_TENSOR_RESOURCES, TD_WIRE_BYTES)) return field.bytes;
  }
  return (td_span){0};
}
