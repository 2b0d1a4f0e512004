// Results for people, as tables, and for programs, as JSON. Both escape what they are given.
#ifndef TD_CLI_PRINT_H
#define TD_CLI_PRINT_H

#include <jansson.h>
#include <stdio.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "tensor/dtype.h"
#include "tensord/client.h"

enum { TD_MAX_COLUMNS = 12 };

// Set `alignment`, to an 'l' or an 'r' for each column, and leave the rest zero.
typedef struct td_table {
  const char *alignment;
  size_t cell_count;
  size_t widths[TD_MAX_COLUMNS];
  td_bytes cells; // Each ends with a NUL.
  bool is_out_of_memory;
} td_table;

// Cells fill the rows from left to right. td_table_addf is for our own text, of under 1 KiB.
void td_table_add(td_table *table, const char *text);
void td_table_addf(td_table *table, const char *format, ...) TD_PRINTF(2);

// `titles` is separated by commas. td_table_titled starts a table with them.
void td_table_add_titles(td_table *table, const char *titles);
td_table td_table_titled(const char *alignment, const char *titles);

// Prints the table on standard output if `code` is TD_OK, and frees it either way.
TD_MUST_USE td_code td_table_finish(td_table *table, td_code code, td_error *error);

// Prints one line, and releases `value`.
void td_print_json(FILE *stream, json_t *value);

// Prints a JSON array an element at a time, and releases each. `count` starts at 0.
void td_print_json_element(size_t *count, json_t *value);
void td_print_json_end(size_t count);

// Rows that come one at a time: each goes to `table`, or if `is_json` to td_print_json_element.
typedef struct td_listing {
  bool is_json;
  size_t json_count;
  td_table table;
} td_listing;

// As td_table_finish, for either form.
TD_MUST_USE td_code td_listing_finish(td_listing *listing, td_code code, td_error *error);

// A time since 1970, in UTC, as RFC 3339 writes it.
td_phrase td_format_time(uint64_t microseconds);

// Whether the dtype's values are whole numbers. Those of bool are 0 and 1.
static inline bool td_is_integer(const td_dtype_info *info) {
  return info->kind != TD_KIND_FLOAT && info->kind != TD_KIND_COMPLEX;
}

// JSON has no number for NaN, the infinities and integers above INT64_MAX, so those are strings.
json_t *td_real_json(long double value);
json_t *td_number_json(const td_dtype_info *info, long double value);

json_t *td_shape_json(const td_view *view);

// The fields that every command shows of a bundle.
json_t *td_bundle_json(const td_bundle_info *info);

// A device, in JSON and as a row of the table that starts with its titles.
json_t *td_device_json(const td_device_info *info);
td_table td_device_table(void);
void td_table_add_device(td_table *table, const td_device_info *info);

// "1 tensor", "2 tensors": gives the ending.
static inline const char *td_plural(size_t count) {
  return count == 1 ? "" : "s";
}

// "3 tensors", or "3 tensors and 1 file".
td_phrase td_count_text(size_t tensor_count, size_t file_count);

#endif
