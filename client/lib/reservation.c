#include "client/lib/reservation.h"

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "base/options.h"
#include "base/text.h"
#include "client/lib/connection.h"
#include "client/lib/loan_fill.h"
#include "client/lib/send.h"

struct td_reservation {
  td_send send; // Its tensors are `tensors`.
  td_view *tensors;
  td_file_loan loan;
  td_block block; // It has the data if the loan has no memory.
  bool has_ended;
};

static void fini(td_reservation *self) {
  td_file_loan_fini(&self->loan);
  td_block_fini(&self->block);
}

static td_code begin(td_client *client, td_reservation *self, const td_send *send, bool overwrites,
                     td_error *error) {
  TD_TRY(td_check_draft_opening(send, error));
  self->tensors = td_arena_allocate(&self->loan.arena, send->count, sizeof(td_view), error);
  if (!self->tensors) return TD_RESOURCE_EXHAUSTED;
  self->send = *send;
  self->send.tensors = self->tensors;
  self->send.source = NULL;
  self->send.lease_ms = 0;
  for (size_t i = 0; i < send->count; i++)
    self->tensors[i] = send->tensors[i];
  TD_TRY(td_file_loan_begin(client, &self->loan, &self->send, NULL, overwrites, error));
  for (size_t i = 0; self->loan.memory && i < send->count; i++)
    self->tensors[i].data = self->loan.memory + self->loan.offsets[i];
  return TD_OK;
}

// If the daemon has lost the loan, this succeeds with `out_is_done` false.
static td_code commit_loan(td_client *client, td_reservation *self, bool *out_is_done,
                           uint64_t *out_version, td_error *error) {
  td_client_allow_wait(client, (uint64_t)td_send_wait_ms(&self->send));
  td_code code = td_file_loan_commit(client, &self->loan, out_version, error);
  client->traffic = (td_traffic){td_send_size(&self->send), td_send_size(&self->send)};
  *out_is_done = code != TD_UNAVAILABLE || td_client_check_reconnect(client, NULL);
  return *out_is_done ? code : TD_OK;
}

// Sends

static bool lacks_data(const td_send *send) {
  bool lacks = false;
  for (size_t i = 0; !send->source && i < send->count; i++)
    lacks |= !send->tensors[i].data && send->tensors[i].size > 0;
  return lacks;
}

// A send that names no device may be bound for any. After the daemon has declined one, the next few
// that are small enough for the round trip to matter do not ask.
static bool is_worth_asking(td_client *client, const td_send *send) {
  enum { LARGE = 8 << 20 };
  if (!td_send_can_read_again(send) || lacks_data(send)) return false;
  if (!td_is_empty(send->device)) return strcasestr(send->device, "SHM");
  if (client->sends_to_skip == 0 || td_send_size(send) >= LARGE) return true;
  client->sends_to_skip--;
  return false;
}

static td_code fill_and_commit(td_client *client, td_reservation *self, const td_send *send,
                               bool *out_is_done, uint64_t *out_version, td_error *error) {
  enum { SENDS_TO_SKIP = 15 };
  if (!self->loan.memory) {
    client->sends_to_skip = SENDS_TO_SKIP;
    return TD_OK;
  }
  TD_TRY(td_file_loan_fill(client, &self->loan, send, error));
  return commit_loan(client, self, out_is_done, out_version, error);
}

td_code td_send_in_place(td_client *client, const td_send *send, bool *out_is_done,
                         uint64_t *out_version, td_error *error) {
  *out_is_done = false;
  if (td_is_empty(send->name) || send->draft || send->boxes || !is_worth_asking(client, send))
    return TD_OK;
  td_reservation self = {0};
  td_code code = begin(client, &self, send, true, error);
  if (code == TD_OK) code = fill_and_commit(client, &self, send, out_is_done, out_version, error);
  fini(&self);
  return code;
}

td_code td_write_in_place(td_client *client, const td_send *send, const td_draft_part *part,
                          bool *out_is_done, uint64_t *out_version, td_error *error) {
  *out_is_done = false;
  if (td_send_size(send) < TD_LEAST_SIZE_IN_PLACE || !is_worth_asking(client, send)) return TD_OK;
  TD_TRY(td_check_draft_write(send, error));
  td_reservation self = {.send = *send};
  td_code code = td_file_loan_begin(client, &self.loan, send, part, true, error);
  if (code == TD_OK) code = fill_and_commit(client, &self, send, out_is_done, out_version, error);
  fini(&self);
  return code;
}

// The caller's reservations

static td_code allocate(td_client *client, td_reservation *self, td_error *error) {
  uint64_t size = 0;
  for (size_t i = 0; i < self->send.count; i++)
    size = td_add(size, td_round_up(self->tensors[i].size, TD_ALIGNMENT));
  TD_TRY(td_block_init(&self->block, &client->buffer_cache, size, error));
  char *next = memset(self->block.data, 0, size);
  for (size_t i = 0; i < self->send.count; i++) {
    self->tensors[i].data = next;
    next += td_round_up(self->tensors[i].size, TD_ALIGNMENT);
  }
  return TD_OK;
}

td_code td_client_reserve(td_client *client, const td_send *send, td_reservation **out_reservation,
                          td_error *error) {
  td_send known;
  TD_TRY(td_options_copy(send, &known, sizeof known, error));
  if (td_is_empty(known.name) || known.draft)
    return td_fail(error, TD_INVALID_ARGUMENT, "a reservation needs a name, and is for no draft");
  td_reservation *self = td_allocate_zeroed(NULL, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  td_client_enter(client);
  td_code code = begin(client, self, &known, false, error);
  if (code == TD_OK && !self->loan.memory) code = allocate(client, self, error);
  if (code)
    td_reservation_free(self);
  else
    *out_reservation = self;
  return code;
}

void *td_reservation_data(const td_reservation *reservation, size_t index) {
  return index < reservation->send.count ? (void *)reservation->tensors[index].data : NULL;
}

bool td_reservation_is_in_place(const td_reservation *reservation) {
  return reservation->loan.memory;
}

td_code td_client_commit(td_client *client, td_reservation *reservation, uint64_t *out_version,
                         td_error *error) {
  if (reservation->has_ended)
    return td_fail(error, TD_FAILED_PRECONDITION, "the reservation has ended already");
  td_client_enter(client);
  reservation->has_ended = true;
  // The data outlasts a daemon that is restarted, and is then sent as usual.
  bool is_done = false;
  if (reservation->loan.memory)
    TD_TRY(commit_loan(client, reservation, &is_done, out_version, error));
  return is_done ? TD_OK : td_send_over_socket(client, &reservation->send, out_version, error);
}

void td_client_cancel_reservation(td_client *client, td_reservation *reservation) {
  td_client_enter(client);
  if (!reservation->has_ended && reservation->loan.memory)
    td_file_loan_cancel(client, &reservation->loan);
  reservation->has_ended = true;
}

void td_reservation_free(td_reservation *reservation) {
  if (!reservation) return;
  fini(reservation);
  td_deallocate(NULL, reservation, sizeof *reservation);
}
