#include "client/lib/loan_fill.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "client/lib/connection.h"
#include "client/lib/supply.h"

enum { CACHE_SIZE = 32 << 20, LEAST_PAST_CACHE = 1 << 10 };

struct copying {
  bool exceeds_cache;
  size_t count;
  struct piece {
    td_lent_place place;
    uint64_t offset; // In the data of the tensor or the box.
    td_span data;
  } pieces[TD_CREW_MOST_BLOCKS];
};

// An ordinary store first reads its line into the cache, which is a third of a copy's traffic.
// memcpy avoids that only for sizes far above a piece's. The caller must fence the stores.
static void copy_past_cache(uint8_t *to, td_span from) {
  size_t done = 0;
#ifdef __SSE2__
  done = td_min(from.size, -(uintptr_t)to % sizeof(__m128i));
  memcpy(to, from.data, done);
  for (; from.size - done >= sizeof(__m128i); done += sizeof(__m128i))
    _mm_stream_si128((void *)(to + done), _mm_loadu_si128((const void *)(from.data + done)));
#endif
  memcpy(to + done, from.data + done, from.size - done);
}

static uint8_t *find_slice(const td_lent_place *place, uint64_t number) {
  uint8_t *slice = place->start;
  for (size_t axis = place->rank; axis-- > 0; number /= (uint64_t)place->dims[axis])
    slice += number % (uint64_t)place->dims[axis] * place->strides[axis];
  return slice;
}

static void copy_piece(void *context, size_t index, td_coder *coder) {
  (void)coder;
  const struct copying *self = context;
  struct piece piece = self->pieces[index];
  uint64_t slice_size = piece.place.slice_size;
  uint64_t offset = piece.offset % slice_size;
  for (uint64_t number = piece.offset / slice_size; piece.data.size > 0; number++, offset = 0) {
    uint8_t *to = find_slice(&piece.place, number) + offset;
    td_span from = td_span_take(&piece.data, td_min(piece.data.size, slice_size - offset));
    if (self->exceeds_cache && from.size >= LEAST_PAST_CACHE)
      copy_past_cache(to, from);
    else
      memcpy(to, from.data, from.size);
  }
#ifdef __SSE2__
  _mm_sfence();
#endif
}

static td_code copy_pieces(td_client *client, struct copying *self, td_error *error) {
  td_crew_batch batch = {.work = copy_piece, .context = self, .count = self->count};
  for (size_t i = 0; i < self->count; i++)
    batch.size += self->pieces[i].data.size;
  self->count = 0;
  TD_TRY(td_crew_run(&client->crew, &batch, error));
  client->traffic.moved = client->traffic.size += batch.size;
  return td_channel_check_time(&client->channel, error);
}

// What a source gives lasts only until it is next asked.
static td_code copy_data(td_client *client, const td_file_loan *loan, const td_send *send,
                         td_error *error) {
  struct copying self;
  self.exceeds_cache = td_send_size(send) >= CACHE_SIZE;
  self.count = 0;
  td_supply supply = {.send = send};
  for (size_t i = 0, axis = 0; i < send->count; i++) {
    td_lent_place place = td_file_loan_place(loan, send, i, &axis);
    td_span data;
    for (uint64_t offset = 0; offset < send->tensors[i].size; offset += data.size) {
      uint64_t most = td_min(send->tensors[i].size - offset, TD_HUGE_PAGE_SIZE);
      TD_TRY(td_supply_read(&supply, i, offset, most, &data, error));
      self.pieces[self.count++] = (struct piece){place, offset, data};
      if (self.count == TD_COUNT_OF(self.pieces) || !send->tensors[i].data)
        TD_TRY(copy_pieces(client, &self, error));
    }
  }
  return copy_pieces(client, &self, error);
}

td_code td_file_loan_fill(td_client *client, td_file_loan *loan, const td_send *send,
                          td_error *error) {
  td_error unwanted;
  td_code code = copy_data(client, loan, send, error ? error : &unwanted);
  td_crew_dismiss(&client->crew);
  if (code) td_file_loan_cancel(client, loan);
  return code;
}
