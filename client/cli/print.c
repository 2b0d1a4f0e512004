#include "client/cli/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>
#include <wchar.h>

#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "device/name.h"

enum { JSON_STYLE = JSON_ENSURE_ASCII | JSON_ENCODE_ANY };

static size_t display_width(const char *text) {
  size_t width = 0;
  uint32_t character;
  for (size_t left = strlen(text), size; (size = td_utf8_decode(text, left, &character));
       text += size, left -= size) {
    int columns = wcwidth((wchar_t)character);
    width += columns < 0 ? 1 : (size_t)columns;
  }
  return width;
}

static void add_cell(td_table *table, const char *text, size_t size) {
  td_bytes *cells = &table->cells;
  size_t capacity = 4 * size + 8;
  table->is_out_of_memory |= td_bytes_reserve(cells, capacity, NULL) != TD_OK;
  if (table->is_out_of_memory) return;
  char *cell = (char *)cells->data + cells->size;
  td_escape(text, size, cell, capacity);
  cells->size += strlen(cell) + 1;
  size_t *width = &table->widths[table->cell_count++ % strlen(table->alignment)];
  *width = td_max(*width, display_width(cell));
}

void td_table_add(td_table *table, const char *text) {
  add_cell(table, text, strlen(text));
}

void td_table_addf(td_table *table, const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  td_table_add(table, text);
}

void td_table_add_titles(td_table *table, const char *titles) {
  for (size_t size; *titles; titles += size + (titles[size] == ',')) {
    size = strcspn(titles, ",");
    add_cell(table, titles, size);
  }
}

td_table td_table_titled(const char *alignment, const char *titles) {
  td_table table = {.alignment = alignment};
  td_table_add_titles(&table, titles);
  return table;
}

static void print_table(const td_table *table) {
  size_t columns = strlen(table->alignment);
  const char *cell = (const char *)table->cells.data;
  int gap = 0; // It is printed only ahead of some text, so that no line ends in spaces.
  for (size_t i = 0; i < table->cell_count; i++, cell += strlen(cell) + 1) {
    size_t column = i % columns;
    int padding = (int)(table->widths[column] - display_width(cell));
    bool is_right = table->alignment[column] == 'r';
    gap = (column ? gap + 2 : 0) + (is_right ? padding : 0);
    if (*cell) printf("%*s%s", gap, "", cell);
    gap = (*cell ? 0 : gap) + (is_right ? 0 : padding);
    if (column + 1 == columns) putchar('\n');
  }
}

td_code td_table_finish(td_table *table, td_code code, td_error *error) {
  if (code == TD_OK && table->is_out_of_memory)
    code = td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory for the table; try --json");
  if (code == TD_OK) print_table(table);
  td_bytes_fini(&table->cells);
  return code;
}

void td_print_json(FILE *stream, json_t *value) {
  json_dumpf(value, stream, JSON_STYLE);
  fputc('\n', stream);
  json_decref(value);
}

void td_print_json_element(size_t *count, json_t *value) {
  fputs((*count)++ ? ",\n " : "[", stdout);
  json_dumpf(value, stdout, JSON_STYLE);
  json_decref(value);
}

void td_print_json_end(size_t count) {
  puts(count ? "]" : "[]");
}

td_code td_listing_finish(td_listing *listing, td_code code, td_error *error) {
  if (!listing->is_json) return td_table_finish(&listing->table, code, error);
  td_bytes_fini(&listing->table.cells);
  if (code == TD_OK) td_print_json_end(listing->json_count);
  return code;
}

td_phrase td_format_time(uint64_t microseconds) {
  td_phrase phrase = {"?"};
  struct tm parts;
  if (gmtime_r(&(time_t){(time_t)(microseconds / 1000000)}, &parts))
    strftime(phrase.text, sizeof phrase.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
  return phrase;
}

json_t *td_real_json(long double value) {
  if (isfinite(value)) return json_real((double)value);
  return json_string(isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
}

json_t *td_number_json(const td_dtype_info *info, long double value) {
  if (!td_is_integer(info)) return td_real_json(value);
  return value > INT64_MAX ? json_sprintf("%" PRIu64, (uint64_t)value)
                           : json_integer((json_int_t)value);
}

json_t *td_shape_json(const td_view *view) {
  json_t *shape = json_array();
  for (size_t i = 0; i < view->rank; i++)
    json_array_append_new(shape, json_integer(view->dims[i]));
  return shape;
}

json_t *td_bundle_json(const td_bundle_info *info) {
  return json_pack("{s:s, s:I, s:s, s:I, s:I, s:o?, s:b, s:I, s:b}", "name", info->name, "version",
                   (json_int_t)info->version, "device", info->device, "tensor_count",
                   (json_int_t)info->count, "size", (json_int_t)info->size, "expires",
                   info->expires ? json_string(td_format_time(info->expires).text) : NULL,
                   "damaged", info->is_damaged, "keep", (json_int_t)(info->keep ? info->keep : 1),
                   "evictable", info->is_evictable);
}

json_t *td_device_json(const td_device_info *info) {
  return json_pack("{s:s, s:I, s:I, s:I, s:I, s:I}", "name", info->name, "bundle_count",
                   (json_int_t)info->bundle_count, "size", (json_int_t)info->size, "used",
                   (json_int_t)info->used, "limit", (json_int_t)info->limit, "held",
                   (json_int_t)info->held);
}

td_table td_device_table(void) {
  return td_table_titled("lrrrrrl", "DEVICE,BUNDLES,SIZE,USED,HELD,LIMIT,FULL NAME");
}

void td_table_add_device(td_table *table, const td_device_info *info) {
  td_table_add(table, td_short_device_name(info->name));
  td_table_addf(table, "%" PRIu64, info->bundle_count);
  td_table_add(table, td_format_size(info->size).text);
  td_table_add(table, td_format_size(info->used).text);
  td_table_add(table, td_format_size(info->held).text);
  td_table_add(table, td_format_size(info->limit).text);
  td_table_add(table, info->name);
}

td_phrase td_count_text(size_t tensor_count, size_t file_count) {
  td_phrase phrase;
  size_t size = (size_t)snprintf(phrase.text, sizeof phrase.text, "%zu tensor%s", tensor_count,
                                 td_plural(tensor_count));
  if (file_count)
    snprintf(phrase.text + size, sizeof phrase.text - size, " and %zu file%s", file_count,
             td_plural(file_count));
  return phrase;
}
