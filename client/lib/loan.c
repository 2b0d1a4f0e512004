#include "client/lib/loan.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mapping.h"
#include "base/numbers.h"
#include "client/lib/exchange.h"
#include "client/lib/mappings.h"
#include "tensor/dtype.h"

enum { WRITABLE, READABLE, DESCRIPTORS };

struct asking {
  const td_send *send;
  const td_draft_part *part;
  bool overwrites;
  td_file_loan *loan;
  size_t offset_count;
  size_t stride_count;
  size_t axis_count; // Of all the boxes.
  int descriptors[DESCRIPTORS];
};

static bool put_header(pb_ostream_t *stream, const void *subject) {
  const struct asking *self = subject;
  return self->part ? td_put_draft_write(stream, self->send, self->part)
                    : td_put_draft_opening(stream, self->send);
}

static bool put_reserve(pb_ostream_t *stream, const void *subject) {
  const struct asking *self = subject;
  return td_put_message(stream, tensord_v1_ReserveRequest_header_tag, put_header, self) &&
         td_put_number(stream, tensord_v1_ReserveRequest_overwrites_tag, self->overwrites);
}

static void close_descriptors(struct asking *self) {
  for (size_t i = 0; i < DESCRIPTORS; i++) {
    if (self->descriptors[i] >= 0) close(self->descriptors[i]);
    self->descriptors[i] = -1;
  }
}

// Peeking gets copies of the descriptors, and leaves the reply to the channel.
static void peek_at_descriptors(td_channel *channel, struct asking *self) {
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof self->descriptors)];
  struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof control};
  if (!td_await(channel->socket, POLLIN, channel->deadline, &channel->cancel) ||
      recvmsg(channel->socket, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC) <= 0)
    return;
  const struct cmsghdr *head = CMSG_FIRSTHDR(&message);
  if (head && head->cmsg_level == SOL_SOCKET && head->cmsg_type == SCM_RIGHTS)
    memcpy(self->descriptors, CMSG_DATA(head), head->cmsg_len - CMSG_LEN(0));
}

static bool read_numbers(pb_istream_t *bytes, uint64_t *numbers, size_t *inout_count, size_t most) {
  while (bytes->bytes_left > 0) {
    if (*inout_count == most || !pb_decode_varint(bytes, &numbers[(*inout_count)++])) return false;
  }
  return true;
}

static bool visit_reservation(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct asking *self = context;
  td_file_loan *loan = self->loan;
  if (tag == tensord_v1_Reservation_id_tag) loan->id = number;
  if (tag == tensord_v1_Reservation_size_tag) loan->size = number;
  if (tag == tensord_v1_Reservation_offsets_tag)
    return read_numbers(bytes, loan->offsets, &self->offset_count, self->send->count);
  if (tag == tensord_v1_Reservation_strides_tag)
    return read_numbers(bytes, loan->strides, &self->stride_count, self->axis_count);
  return true;
}

static bool visit_reply(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  (void)number;
  return tag != tensord_v1_Reply_reservation_tag ||
         td_visit_fields(bytes, visit_reservation, context);
}

// Leaves `start` to the caller.
static td_lent_place lay_out(const td_file_loan *loan, const td_view *box, size_t *inout_axis) {
  td_lent_place place = {.slice_size = box->size, .dims = box->dims};
  if (!loan->strides) return place;
  place.strides = loan->strides + *inout_axis;
  *inout_axis += box->rank;
  if (box->dtype == TD_STRING || box->size == 0) return place;
  place.slice_size = td_dtype_size(box->dtype);
  place.rank = box->rank;
  while (place.rank > 0 && place.strides[place.rank - 1] == place.slice_size)
    place.slice_size *= (uint64_t)box->dims[--place.rank];
  return place;
}

td_lent_place td_file_loan_place(const td_file_loan *loan, const td_send *send, size_t index,
                                 size_t *inout_axis) {
  td_lent_place place = lay_out(loan, &send->tensors[index], inout_axis);
  place.start = loan->memory + loan->offsets[index];
  return place;
}

static bool is_sound(const struct asking *self) {
  const td_file_loan *loan = self->loan;
  bool fits = self->offset_count == self->send->count && self->stride_count == self->axis_count;
  for (size_t i = 0, first_axis = 0; fits && i < self->offset_count; i++) {
    td_lent_place place = lay_out(loan, &self->send->tensors[i], &first_axis);
    uint64_t end = td_add(loan->offsets[i], place.slice_size);
    for (size_t axis = 0; axis < place.rank; axis++)
      end = td_add(end, td_multiply((uint64_t)place.dims[axis] - 1, place.strides[axis]));
    fits = end <= loan->size;
  }
  return fits;
}

static td_code listen_for_loan(td_client *client, void *answer, td_error *error) {
  struct asking *self = answer;
  close_descriptors(self); // An earlier attempt may have got some.
  self->offset_count = self->stride_count = 0;
  peek_at_descriptors(&client->channel, self);
  pb_istream_t reply;
  TD_TRY(td_client_read_reply(client, &reply, error));
  self->loan->connection = client->connection;
  if (td_visit_fields(&reply, visit_reply, self) && (!self->loan->id || is_sound(self)))
    return TD_OK;
  return td_client_bad_reply(client, error);
}

// A child that is forked during a send has no use for the mapping, which would only make the daemon
// copy the file.
static bool map(struct asking *self) {
  td_file_loan *loan = self->loan;
  struct stat status;
  if (self->descriptors[READABLE] < 0 || fstat(self->descriptors[WRITABLE], &status) != 0 ||
      (uint64_t)status.st_size != loan->size || td_mappings_claim(1, NULL))
    return false;
  void *memory =
      td_map_file(loan->size, PROT_READ | PROT_WRITE, MAP_SHARED, self->descriptors[WRITABLE], 0);
  if (memory == MAP_FAILED) {
    td_mappings_release(1);
    return false;
  }
  if (self->overwrites) madvise(memory, loan->size, MADV_DONTFORK);
  // A fault to read maps 16 pages, where one to write maps one, and a tmpfs maps them writable.
  for (size_t i = 0; self->part && i < self->send->count; i++) {
    uint64_t start = loan->offsets[i] - loan->offsets[i] % (uint64_t)getpagesize();
    madvise((char *)memory + start, loan->offsets[i] - start + self->send->tensors[i].size,
            MADV_POPULATE_READ);
  }
  if (!self->part) madvise(memory, loan->size, MADV_POPULATE_READ);
  loan->memory = memory;
  loan->is_writable = true;
  loan->readable = self->descriptors[READABLE];
  self->descriptors[READABLE] = -1;
  return true;
}

// A proxy on the way drops the descriptors, and an older daemon does not know the request.
td_code td_file_loan_begin(td_client *client, td_file_loan *loan, const td_send *send,
                           const td_draft_part *part, bool overwrites, td_error *error) {
  const td_address *address = &client->settings.address;
  if (!address->is_unix || address->is_tls) return TD_OK;
  struct asking self = {send, part, overwrites, loan, .descriptors = {-1, -1}};
  for (size_t i = 0; part && i < send->count; i++)
    self.axis_count += send->tensors[i].rank;
  loan->offsets =
      td_arena_allocate(&loan->arena, send->count + self.axis_count, sizeof *loan->offsets, error);
  if (!loan->offsets) return TD_RESOURCE_EXHAUSTED;
  if (part) loan->strides = loan->offsets + send->count;
  td_exchange exchange = {.kind = tensord_v1_Request_reserve_tag,
                          .body = put_reserve,
                          .subject = &self,
                          .listen = listen_for_loan,
                          .answer = &self};
  td_code code = td_client_continue(client, &exchange, error);
  bool is_useless = code == TD_OK && loan->id && !map(&self);
  close_descriptors(&self);
  if (is_useless) td_file_loan_cancel(client, loan);
  return code == TD_UNIMPLEMENTED ? TD_OK : code;
}

// If the mapping cannot be replaced, the daemon finds the file still writable and copies it.
static void give_up_writing(td_file_loan *loan) {
  if (!loan->is_writable) return;
  (void)mmap(loan->memory, loan->size, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED, loan->readable, 0);
  close(loan->readable);
  loan->is_writable = false;
}

static bool put_id(pb_ostream_t *stream, const void *loan) {
  return td_put_number(stream, tensord_v1_ReservationRequest_id_tag,
                       ((const td_file_loan *)loan)->id);
}

static td_code end(td_client *client, td_file_loan *loan, uint32_t kind, uint64_t *out_version,
                   td_error *error) {
  give_up_writing(loan);
  TD_TRY(td_client_tidy(client, error));
  if (!td_channel_is_open(&client->channel) || client->connection != loan->connection)
    return td_fail_lost("the reservation went with it", error);
  td_exchange exchange = {.kind = kind,
                          .body = put_id,
                          .subject = loan,
                          .listen = td_listen_for_version,
                          .answer = out_version};
  bool is_in_doubt;
  td_code code = td_client_attempt(client, &exchange, &is_in_doubt, error);
  return is_in_doubt ? td_fail_unknown(error) : code;
}

td_code td_file_loan_commit(td_client *client, td_file_loan *loan, uint64_t *out_version,
                            td_error *error) {
  return end(client, loan, tensord_v1_Request_commit_tag, out_version, error);
}

// After a failure the connection is closed, which cancels the reservation too.
void td_file_loan_cancel(td_client *client, td_file_loan *loan) {
  td_error ignored;
  (void)!end(client, loan, tensord_v1_Request_cancel_tag, NULL, &ignored);
}

void td_file_loan_fini(td_file_loan *loan) {
  if (loan->is_writable) close(loan->readable);
  if (loan->memory) {
    munmap(loan->memory, loan->size);
    td_mappings_release(1);
  }
  td_arena_fini(&loan->arena);
}
