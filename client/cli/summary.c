#include "client/cli/summary.h"

#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "client/cli/print.h"
#include "client/cli/tally.h"
#include "tensor/lengths.h"
#include "tensor/packing.h"

enum { PIECE_SIZE = 64 << 10, LONGEST_SHOWN_STRING = 64 };

struct summary {
  const td_dtype_info *info; // Of the values.
  bool is_paired;            // Each byte has two values.
  size_t first_count;
  json_t *first;
  td_tally tally;
};

static json_t *value_json(const td_dtype_info *info, long double real, long double imaginary) {
  if (info->kind == TD_KIND_BOOL) return json_boolean(real != 0);
  if (info->kind == TD_KIND_COMPLEX)
    return json_pack("[oo]", td_real_json(real), td_real_json(imaginary));
  return td_number_json(info, real);
}

static void add_elements(struct summary *self, const uint8_t *elements, size_t count) {
  uint64_t seen = self->tally.count + self->tally.nan_count;
  for (size_t i = 0; i < count && seen + i < self->first_count; i++) {
    td_element number = td_element_load(self->info, elements + i * self->info->size);
    json_array_append_new(self->first, value_json(self->info, number.real, number.imaginary));
  }
  td_tally_add(&self->tally, elements, count);
}

static void add_pairs(struct summary *self, const uint8_t *pairs, size_t count) {
  uint8_t values[PIECE_SIZE];
  for (size_t taken; count > 0; count -= taken, pairs += taken) {
    taken = td_min(count, sizeof values / 2);
    td_unpack_bits(self->info->bits, pairs, 2 * taken, values);
    add_elements(self, values, 2 * taken);
  }
}

// With no summary it only skips the bytes.
static td_code read_elements(td_client *client, uint64_t size, struct summary *self,
                             td_error *error) {
  uint8_t piece[PIECE_SIZE];
  for (size_t taken; size > 0; size -= taken) {
    taken = td_min(size, sizeof piece);
    TD_TRY(td_client_fetch_read(client, piece, taken, error));
    if (self) (self->is_paired ? add_pairs : add_elements)(self, piece, taken / self->info->size);
  }
  return TD_OK;
}

static td_code read_string(td_client *client, uint64_t size, json_t *first, td_error *error) {
  char text[LONGEST_SHOWN_STRING];
  size_t shown = td_min(size, sizeof text);
  TD_TRY(td_client_fetch_read(client, text, shown, error));
  char escaped[4 * sizeof text + 8];
  td_escape(text, shown, escaped, sizeof escaped);
  json_array_append_new(first, json_sprintf("%s%s", escaped, shown < size ? "..." : ""));
  return read_elements(client, size - shown, NULL, error);
}

static td_code read_byte(void *client, uint8_t *out_byte, td_error *error) {
  return td_client_fetch_read(client, out_byte, 1, error);
}

static td_code read_strings(td_client *client, const td_view *view, const struct summary *self,
                            td_error *error) {
  td_lengths table;
  TD_TRY(td_lengths_init(&table, view, error));
  uint64_t lengths[TD_MAX_FIRST_VALUES] = {0};
  for (uint64_t i = 0, length; i < table.count; i++) {
    TD_TRY(td_lengths_next(&table, read_byte, client, &length, error));
    if (i < self->first_count) lengths[i] = length;
  }
  uint64_t left = table.text_size;
  for (size_t i = 0; i < td_min(table.count, self->first_count); left -= lengths[i++])
    TD_TRY(read_string(client, lengths[i], self->first, error));
  return read_elements(client, left, NULL, error);
}

td_code td_summarize(td_client *client, const td_view *view, size_t first_count, json_t *object,
                     td_error *error) {
  td_dtype paired = td_dtype_of_pair(view->dtype);
  td_dtype dtype = paired ? paired : view->dtype;
  const td_dtype_info *info = td_dtype_info_of(dtype);
  struct summary self = {.info = info,
                         .is_paired = paired != TD_NO_DTYPE,
                         .first_count = first_count,
                         .first = json_array(),
                         .tally = td_tally_start(dtype)};
  if (json_object_set_new(object, "values", self.first) != 0)
    return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory");
  TD_TRY(view->dtype == TD_STRING ? read_strings(client, view, &self, error)
                                  : read_elements(client, view->size, &self, error));

  const td_tally *tally = &self.tally;
  bool is_complex = info->kind == TD_KIND_COMPLEX;
  bool has_range = tally->count > 0 && !is_complex;
  json_object_set_new(object, "min", has_range ? value_json(info, tally->least, 0) : json_null());
  json_object_set_new(object, "max", has_range ? value_json(info, tally->most, 0) : json_null());
  long double count = (long double)tally->count;
  json_object_set_new(object, "mean",
                      tally->count == 0 ? json_null()
                      : is_complex
                          ? value_json(info, tally->sum.real / count, tally->sum.imaginary / count)
                          : td_real_json(tally->sum.real / count));
  json_object_set_new(object, "nan_count", json_integer((json_int_t)tally->nan_count));
  return TD_OK;
}
