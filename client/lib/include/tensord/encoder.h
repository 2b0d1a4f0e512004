// Encodes a send, and decodes its reply, with no heap, no sockets and no state. This is all that a
// small device needs: it supplies the function that writes bytes. Any thread may call these.
#ifndef TENSORD_ENCODER_H
#define TENSORD_ENCODER_H

#include "tensord/view.h"

#ifdef __cplusplus
extern "C" {
#endif

// Points `out_data` at the next piece of tensor `index`, from `offset` on: at least one byte, and
// no more than remain. The piece must last until the next call. Tensors are asked for in order,
// each from its start to its end, and once, unless `source_can_restart` or `source_can_seek` is
// set. `error` is never NULL.
typedef td_code td_source(void *context, size_t index, uint64_t offset, const void **out_data,
                          size_t *out_size, td_error *error);

// Writes all `size` bytes, or fails. `error` is never NULL.
typedef td_code td_sink(void *context, const void *data, size_t size, td_error *error);

#define TD_AXIS_END (-1)

// An N-dimensional part of a tensor. Its data is that of a tensor of the box's own shape.
typedef struct td_tensor_box {
  const char *tensor; // The tensor's name, or else its index in decimal.
  // For each of the first `rank` axes: where the box begins, and one past where it ends (or
  // TD_AXIS_END). The box spans the whole of each further axis, so rank 0 is the whole tensor.
  size_t rank;
  const int64_t *begin;
  const int64_t *end;
} td_tensor_box;

// The terms of a push to a queue. Items that are on a lease count towards the bounds.
typedef struct td_push {
  // Unless 0, the most items, and the most bytes of data, that the queue may have with this item.
  uint64_t max_length;
  uint64_t max_size;
  // How long to wait for room, on top of the timeout, before TD_DEADLINE_EXCEEDED; -1 for ever.
  // With 0, a full queue is TD_RESOURCE_EXHAUSTED.
  int64_t wait_ms;
  bool drops_oldest; // Do not wait, but drop the oldest items that are not on a lease.
  bool follows;      // Fail with TD_ABORTED if the connection's last request has failed.
} td_push;

// One bundle to send, or one write into a draft. Set `struct_size` to sizeof the struct, and leave
// zero what you do not need.
typedef struct td_send {
  size_t struct_size;
  const char *name; // UTF-8 without colons or control characters. If NULL, `op_id` is the name.
  int64_t op_id;
  // In any spelling that tf.device resolves. If NULL, the one that the name is on, or else CPU:0.
  const char *device;
  const td_view *tensors;
  size_t count;
  const td_metadata *metadata;
  size_t metadata_count;
  td_source *source; // Gives the data of the tensors whose `data` is NULL.
  void *source_context;
  bool if_absent;      // Fail with TD_ALREADY_EXISTS if the name has a bundle.
  uint64_t if_version; // Unless 0, fail with TD_ABORTED if the name is not at this version.
  uint64_t ttl_ms;     // Unless 0, the bundle expires this long after it is placed.
  // `source` may be asked for everything again, from the start, if a client has to retry the send.
  bool source_can_restart;

  // Unless 0, the name keeps its last so many versions from now on, the current one included.
  uint64_t keep;
  // The new version also has the current one's other tensors and metadata. The tensors need names.
  bool is_update;
  // As `source_can_restart`, but a resumed send asks only for the rest, from any tensor and offset.
  bool source_can_seek;

  // Unless 0, the tensors are written into the open draft that has this id (see
  // td_client_open_draft), and of the fields above only the tensors and their source may be set.
  uint64_t draft;
  // For a write into a draft: one box for each of `tensors`, which says where its data goes. If
  // NULL, each is the whole of the draft's tensor that has its name, or its index if it has none.
  const td_tensor_box *boxes;
  // How long a draft waits while it has no writer, before the daemon aborts it; 0 for 30 s.
  uint64_t lease_ms;

  // For td_client_send: what the name's current version is believed to hold, so that only the
  // changes need travel. The tensors are matched by name, or else by index. If the belief is wrong,
  // the send is made again without them, so a `source` must be able to restart or seek.
  const td_view *base;
  size_t base_count;

  // In place of `ttl_ms`, and unless 0: when the bundle expires, in microseconds since 1970.
  uint64_t expires;

  // The daemon may remove the bundle when a send needs its room, least recently used first.
  bool evictable;

  // Unless NULL, the bundle is appended to the queue `name`. td_client_push sets this.
  const td_push *push;
} td_send;

// Writes the frames of one send. Tensor data goes to `sink` straight from where it lies.
// Fails with TD_INVALID_ARGUMENT before writing anything, or else as the sink or the source did;
// the connection is then in the middle of a frame, and must be closed.
TD_API TD_MUST_USE td_code td_encode_send(const td_send *send, td_sink *sink, void *sink_context,
                                          td_error *error);

// The daemon answers each send with a zero byte, a 4-byte big-endian length, and a message of that
// length. Given the message, this returns the daemon's status, and on success the new version.
// Fails with TD_INTERNAL if it is malformed. `out_version` may be NULL.
TD_API TD_MUST_USE td_code td_decode_reply(const void *message, size_t size, uint64_t *out_version,
                                           td_error *error);

#ifdef __cplusplus
}
#endif

#endif
