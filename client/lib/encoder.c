#include "client/lib/encoder.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/limits.h"
#include "base/numbers.h"
#include "base/options.h"
#include "client/lib/supply.h"
#include "tensor/view.h"
#include "tensorflow/send_tensor.pb.h"

// A manifest lets the daemon refuse early, and stream to a device. A small op gains nothing by it.
enum { LARGEST_OP_WITHOUT_MANIFEST = 64 << 10 };
enum { GATHERED_SIZE = 128 };

struct encoding {
  const td_send *send;
  const td_draft_part *part; // NULL if the data goes in an op.
  uint64_t op_size;
  bool has_names;
  bool has_manifest;
  td_supply supply;
  td_sink *sink;
  void *sink_context;
  td_traffic *traffic;
  td_code code; // How the sink or the source failed.
  td_error *error;
  size_t gathered_size;
  uint8_t *gathered;
};

static bool emit(struct encoding *self, const void *data, size_t size) {
  if (size > 0) self->code = self->sink(self->sink_context, data, size, self->error);
  return self->code == TD_OK;
}

static bool emit_gathered(struct encoding *self) {
  size_t size = self->gathered_size;
  self->gathered_size = 0;
  return emit(self, self->gathered, size);
}

// Spares the sink a call for every few bytes.
static bool gather(pb_ostream_t *stream, const pb_byte_t *data, size_t size) {
  struct encoding *self = stream->state;
  if (size > GATHERED_SIZE - self->gathered_size)
    return emit_gathered(self) && emit(self, data, size);
  memcpy(self->gathered + self->gathered_size, data, size);
  self->gathered_size += size;
  return true;
}

// The head of a field of a tensor. These are most of a small send's work, so they skip the stream.
static inline bool gather_head(struct encoding *self, uint32_t tag, pb_wire_type_t type,
                               uint64_t value) {
  if (GATHERED_SIZE - self->gathered_size <= TD_MAX_VARINT_SIZE && !emit_gathered(self))
    return false;
  uint8_t *start = self->gathered + self->gathered_size;
  *start = (uint8_t)(tag << 3 | type);
  self->gathered_size += (size_t)(td_varint_store(start + 1, value) - start);
  return true;
}

// The op's sizes are worked out here in 64 bits, since nanopb counts in size_t. Every tag is small
// enough for one byte.

static uint64_t number_size(uint64_t value) {
  return value ? 1 + td_varint_size(value) : 0;
}

static uint64_t message_size(uint64_t size) {
  return td_add(1 + td_varint_size(size), size);
}

static uint64_t shape_size(const td_view *view) {
  uint64_t size = 0;
  for (size_t i = 0; i < view->rank; i++)
    size += message_size(number_size((uint64_t)view->dims[i]));
  return size;
}

static uint64_t tensor_size(const td_view *view) {
  return number_size(view->dtype) + message_size(shape_size(view)) +
         (view->size ? message_size(view->size) : 0);
}

// A call to this would slow every small send.
__attribute__((always_inline)) static inline td_code
check_and_measure(struct encoding *self, bool needs_data, td_error *error) {
  const td_send *send = self->send;
  if (send->name && !*send->name)
    return td_fail(error, TD_INVALID_ARGUMENT, "the bundle name is empty");
  if (send->keep > UINT32_MAX)
    return td_fail(error, TD_INVALID_ARGUMENT, "a name cannot keep so many versions");
  if (send->boxes && !send->draft)
    return td_fail(error, TD_INVALID_ARGUMENT, "boxes can be written only into a draft");
  self->op_size = number_size((uint64_t)send->op_id) +
                  (td_is_empty(send->device) ? 0 : message_size(strlen(send->device)));
  for (size_t i = 0; i < send->count; i++) {
    const td_view *view = &send->tensors[i];
    td_code code = td_view_check(view, error);
    if (code == TD_OK && view->size && !view->data && !send->source && needs_data)
      code = td_fail(error, TD_INVALID_ARGUMENT, "it has no data, and the send has no source");
    if (code) return td_wrap(error, code, "%s", td_tensor_label(view->name, i).text);
    self->op_size = td_add(self->op_size, message_size(tensor_size(view)));
    self->has_names |= !td_is_empty(view->name);
  }
  self->has_manifest = self->part || self->op_size > LARGEST_OP_WITHOUT_MANIFEST;
  if (self->op_size <= TD_MAX_OP_SIZE) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "the bundle is too large for one frame");
}

static bool put_tensor_name(pb_ostream_t *stream, const void *subject) {
  return td_put_text(stream, tensord_v1_TensorInfo_name_tag, ((const td_view *)subject)->name);
}

static bool put_tensor_info(pb_ostream_t *stream, const void *subject) {
  const td_view *view = subject;
  return put_tensor_name(stream, view) &&
         td_put_number(stream, tensord_v1_TensorInfo_dtype_tag, view->dtype) &&
         td_put_packed(stream, tensord_v1_TensorInfo_shape_tag, view->dims, view->rank) &&
         td_put_number(stream, tensord_v1_TensorInfo_size_tag, view->size);
}

static bool put_metadata(pb_ostream_t *stream, const void *subject) {
  const td_metadata *entry = subject;
  return td_put_text(stream, tensord_v1_MetadataEntry_key_tag, entry->key) &&
         td_put_text(stream, tensord_v1_MetadataEntry_value_tag, entry->value);
}

static bool put_push(pb_ostream_t *stream, const void *subject) {
  const td_push *push = subject;
  return td_put_number(stream, tensord_v1_Push_max_length_tag, push->max_length) &&
         td_put_number(stream, tensord_v1_Push_max_size_tag, push->max_size) &&
         td_put_number(stream, tensord_v1_Push_drops_oldest_tag, push->drops_oldest) &&
         td_put_number(stream, tensord_v1_Push_wait_ms_tag, (uint64_t)push->wait_ms) &&
         td_put_number(stream, tensord_v1_Push_follows_tag, push->follows);
}

static bool has_terms(const td_send *send) {
  return send->if_absent || send->is_update || send->evictable || send->push ||
         (send->if_version | send->ttl_ms | send->expires | send->keep);
}

static bool put_send_header(pb_ostream_t *stream, const void *subject) {
  const struct encoding *self = subject;
  const td_send *send = self->send;
  bool ok = td_put_text(stream, tensord_v1_SendHeader_name_tag, send->name);
  for (size_t i = 0; ok && (self->has_names || self->has_manifest) && i < send->count; i++)
    ok = td_put_message(stream, tensord_v1_SendHeader_tensors_tag,
                        self->has_manifest ? put_tensor_info : put_tensor_name, &send->tensors[i]);
  if (ok && self->has_manifest)
    ok = td_put_text(stream, tensord_v1_SendHeader_device_tag, send->device);
  for (size_t i = 0; ok && i < send->metadata_count; i++)
    ok = td_put_message(stream, tensord_v1_SendHeader_metadata_tag, put_metadata,
                        &send->metadata[i]);
  if (!ok || !has_terms(send)) return ok;
  return td_put_number(stream, tensord_v1_SendHeader_if_absent_tag, send->if_absent) &&
         td_put_number(stream, tensord_v1_SendHeader_if_version_tag, send->if_version) &&
         td_put_number(stream, tensord_v1_SendHeader_ttl_ms_tag, send->ttl_ms) &&
         td_put_number(stream, tensord_v1_SendHeader_expires_tag, send->expires) &&
         td_put_number(stream, tensord_v1_SendHeader_keep_tag, send->keep) &&
         td_put_number(stream, tensord_v1_SendHeader_is_update_tag, send->is_update) &&
         td_put_number(stream, tensord_v1_SendHeader_evictable_tag, send->evictable) &&
         (!send->push ||
          td_put_message(stream, tensord_v1_SendHeader_push_tag, put_push, send->push));
}

static bool put_shape(struct encoding *self, const td_view *view) {
  bool ok =
      gather_head(self, tensorflow_TensorProto_tensor_shape_tag, PB_WT_STRING, shape_size(view));
  for (size_t i = 0; ok && i < view->rank; i++) {
    uint64_t dim = (uint64_t)view->dims[i];
    ok = gather_head(self, tensorflow_TensorShapeProto_dim_tag, PB_WT_STRING, number_size(dim)) &&
         (dim == 0 ||
          gather_head(self, tensorflow_TensorShapeProto_Dim_size_tag, PB_WT_VARINT, dim));
  }
  return ok;
}

// Writes a tensor's data from `start` on.
static td_code put_content(struct encoding *self, size_t index, uint64_t start) {
  for (uint64_t size = self->send->tensors[index].size; start < size;) {
    td_span piece;
    TD_TRY(td_supply_read(&self->supply, index, start, size - start, &piece, self->error));
    TD_TRY(self->sink(self->sink_context, piece.data, piece.size, self->error));
    self->traffic->size += piece.size;
    self->traffic->moved += piece.size;
    start += piece.size;
  }
  return TD_OK;
}

static bool put_tensor(struct encoding *self, size_t index) {
  const td_view *view = &self->send->tensors[index];
  bool ok = gather_head(self, tensorflow_eager_SendTensorOp_tensors_tag, PB_WT_STRING,
                        tensor_size(view)) &&
            gather_head(self, tensorflow_TensorProto_dtype_tag, PB_WT_VARINT, view->dtype) &&
            put_shape(self, view);
  if (!ok || view->size == 0) return ok;
  if (gather_head(self, tensorflow_TensorProto_tensor_content_tag, PB_WT_STRING, view->size) &&
      emit_gathered(self))
    self->code = put_content(self, index, 0);
  return self->code == TD_OK;
}

// The device goes first, so that no small write has to follow the last tensor's data.
static bool put_op(pb_ostream_t *stream, struct encoding *self) {
  const td_send *send = self->send;
  tensord_v1_FrameType type = self->op_size > UINT32_MAX ? tensord_v1_FrameType_FRAME_LONG_OP
                                                         : tensord_v1_FrameType_FRAME_MESSAGE;
  bool ok = td_put_frame_header(stream, type, self->op_size) &&
            td_put_number(stream, tensorflow_eager_SendTensorOp_op_id_tag, (uint64_t)send->op_id) &&
            td_put_text(stream, tensorflow_eager_SendTensorOp_device_name_tag, send->device);
  for (size_t i = 0; ok && i < send->count; i++)
    ok = put_tensor(self, i);
  return ok;
}

// Writing into a draft

static td_code check_draft_write(const td_send *send, td_error *error) {
  if (send->name || send->op_id || send->device || send->metadata_count || has_terms(send))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "a write into a draft has only tensors; the rest is set when it is opened");
  return TD_OK;
}

// Each box comes with the dtype and the shape of its data, which the daemon checks.
static bool put_boxes(pb_ostream_t *stream, const td_send *send) {
  bool ok = true;
  for (size_t i = 0; ok && i < send->count; i++) {
    char index[sizeof "18446744073709551615"];
    td_tensor_box box =
        send->boxes ? send->boxes[i] : (td_tensor_box){.tensor = send->tensors[i].name};
    if (!send->boxes && td_is_empty(box.tensor)) {
      snprintf(index, sizeof index, "%zu", i);
      box.tensor = index;
    }
    ok = td_put_message(stream, tensord_v1_SendHeader_boxes_tag, td_put_box, &box) &&
         td_put_message(stream, tensord_v1_SendHeader_tensors_tag, put_tensor_info,
                        &send->tensors[i]);
  }
  return ok;
}

// A draft needs a name, so a bundle that is named by its op's id gets that name here.
static bool put_opening(pb_ostream_t *stream, const struct encoding *self) {
  char id[sizeof "-9223372036854775808"] = "";
  if (!self->send->name) snprintf(id, sizeof id, "%" PRId64, self->send->op_id);
  return td_put_text(stream, tensord_v1_SendHeader_name_tag, id) && put_send_header(stream, self) &&
         td_put_number(stream, tensord_v1_SendHeader_lease_ms_tag, self->send->lease_ms);
}

static bool put_part_header(pb_ostream_t *stream, const void *subject) {
  const struct encoding *self = subject;
  const td_draft_part *part = self->part;
  bool ok = part->opens_draft ? put_opening(stream, self)
                              : !self->send->draft || put_boxes(stream, self->send);
  return ok && td_put_fixed64(stream, tensord_v1_SendHeader_draft_tag, part->draft) &&
         td_put_fixed64(stream, tensord_v1_SendHeader_part_tag, part->key) &&
         td_put_number(stream, tensord_v1_SendHeader_offset_tag, part->offset);
}

uint64_t td_send_size(const td_send *send) {
  uint64_t size = 0;
  for (size_t i = 0; i < send->count; i++)
    size = td_add(size, send->tensors[i].size);
  return size;
}

static bool put_data(pb_ostream_t *stream, struct encoding *self) {
  uint64_t offset = self->part->offset;
  if (!td_put_frame_header(stream, tensord_v1_FrameType_FRAME_DATA,
                           td_send_size(self->send) - offset) ||
      !emit_gathered(self))
    return false;
  for (size_t i = 0; self->code == TD_OK && i < self->send->count; i++) {
    uint64_t start = td_min(offset, self->send->tensors[i].size);
    self->code = put_content(self, i, start);
    offset -= start;
  }
  return self->code == TD_OK;
}

// Whole sends

static td_code check_header_size(uint64_t size, td_error *error) {
  if (size <= TD_MAX_REQUEST_SIZE) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "the names and metadata pass the limit of %d bytes",
                 TD_MAX_REQUEST_SIZE);
}

// The header is left out if it is empty. A call to this would slow every small send.
__attribute__((always_inline)) static inline td_code put_header(pb_ostream_t *stream,
                                                                struct encoding *self) {
  td_body *body = self->part ? put_part_header : put_send_header;
  uint64_t size = td_body_size(body, self);
  TD_TRY(check_header_size(size, self->error));
  bool ok =
      size == 0 || (td_put_frame_header(stream, tensord_v1_FrameType_FRAME_SEND_HEADER, size) &&
                    body(stream, self));
  return ok ? TD_OK : self->code;
}

td_code td_encode_send_header(const td_send *send, const td_draft_part *part, td_sink *sink,
                              void *sink_context, td_error *error) {
  uint8_t gathered[GATHERED_SIZE];
  struct encoding self = {.send = send,
                          .part = part,
                          .gathered = gathered,
                          .sink = sink,
                          .sink_context = sink_context,
                          .error = error};
  TD_TRY(check_and_measure(&self, true, error));
  self.has_manifest = true;
  pb_ostream_t stream = {.callback = gather, .state = &self, .max_size = SIZE_MAX};
  TD_TRY(put_header(&stream, &self));
  return emit_gathered(&self) ? TD_OK : self.code;
}

td_code td_encode_known_send(const td_send *send, const td_draft_part *part, td_sink *sink,
                             void *sink_context, td_traffic *traffic, td_error *error) {
  td_error unwanted;
  td_draft_part unresumable = {.draft = send->draft};
  uint8_t gathered[GATHERED_SIZE];
  struct encoding self = {.send = send,
                          .part = part || !send->draft ? part : &unresumable,
                          .gathered = gathered,
                          .supply = {.send = send},
                          .traffic = traffic,
                          .sink = sink,
                          .sink_context = sink_context,
                          .error = error ? error : &unwanted};
  TD_TRY(check_and_measure(&self, true, error));
  if (send->draft) TD_TRY(check_draft_write(send, error));
  pb_ostream_t stream = {.callback = gather, .state = &self, .max_size = SIZE_MAX};
  TD_TRY(put_header(&stream, &self));
  if (self.part) return put_data(&stream, &self) ? TD_OK : self.code;
  return put_op(&stream, &self) && emit_gathered(&self) ? TD_OK : self.code;
}

td_code td_encode_send(const td_send *send, td_sink *sink, void *sink_context, td_error *error) {
  td_send known;
  TD_TRY(td_options_copy(send, &known, sizeof known, error));
  return td_encode_known_send(&known, NULL, sink, sink_context, &(td_traffic){0}, error);
}

bool td_put_draft_opening(pb_ostream_t *stream, const void *subject) {
  const td_send *send = subject;
  td_draft_part part = {.draft = send->draft, .opens_draft = true};
  return put_part_header(stream,
                         &(struct encoding){.send = send, .part = &part, .has_manifest = true});
}

td_code td_check_draft_opening(const td_send *send, td_error *error) {
  if (send->boxes)
    return td_fail(error, TD_INVALID_ARGUMENT, "boxes belong to the writes into a draft");
  TD_TRY(check_and_measure(&(struct encoding){.send = send}, false, error));
  return check_header_size(td_body_size(td_put_draft_opening, send), error);
}

td_code td_check_draft_write(const td_send *send, td_error *error) {
  TD_TRY(check_and_measure(&(struct encoding){.send = send}, true, error));
  return check_draft_write(send, error);
}

bool td_put_draft_write(pb_ostream_t *stream, const td_send *send, const td_draft_part *part) {
  return put_part_header(stream, &(struct encoding){.send = send, .part = part});
}
