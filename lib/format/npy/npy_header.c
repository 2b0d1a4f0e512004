#include "format/npy/npy_header.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/units.h"
#include "tensor/dtype.h"

enum {
  MAGIC_SIZE = sizeof TD_NPY_MAGIC - 1,
  V1_DICT_OFFSET = MAGIC_SIZE + 4,
  MAX_DICT_SIZE = 1 << 16,
  MAX_WORD_SIZE = 32,
  MAX_STRING_SIZE = 1 << 28,
  HEADER_ALIGNMENT = 64,
};

// The parsers below take a cursor into the dict's text, and return false if the text is not what
// they expect.

static bool accept(const char **at, const char *token) {
  *at += strspn(*at, " \t\r\n");
  if (!td_starts_with(*at, token)) return false;
  *at += strlen(token);
  return true;
}

static bool parse_word(const char **at, char out_word[MAX_WORD_SIZE]) {
  if (!accept(at, "'") && !accept(at, "\"")) return false;
  const char *end = strchr(*at, (*at)[-1]);
  if (!end || end - *at >= MAX_WORD_SIZE) return false;
  snprintf(out_word, MAX_WORD_SIZE, "%.*s", (int)(end - *at), *at);
  *at = end + 1;
  return true;
}

static bool parse_shape(const char **at, td_npy_header *header) {
  if (!accept(at, "(")) return false;
  for (header->rank = 0; !accept(at, ")"); header->rank++) {
    if (!isdigit((unsigned char)**at) || header->rank == TD_MAX_RANK) return false;
    char *end;
    header->dims[header->rank] = (int64_t)strtoull(*at, &end, 10);
    *at = end + (*end == 'L'); // Python 2 wrote an L after a long.
    if (!accept(at, ",") && **at != ')') return false;
  }
  return true;
}

static td_code fail_type(const char *descr, const char *type, td_error *error) {
  static const struct {
    const char *start;
    const char *what;
  } refusals[] = {
      {"O", "Python objects (an object array is a pickle)"},
      {"M", "datetime64 values; save them as int64"},
      {"m", "timedelta64 values; save them as int64"},
      {"V", "raw void bytes, as np.save writes bfloat16 and float8; save them as .safetensors"},
      {"f16", "long double values; save them as float64"},
      {"f12", "long double values; save them as float64"},
      {"f1", "float8 values of an unknown kind; save them as .safetensors"},
      {"c", "complex long double values; save them as complex128"},
      {"", "values of no type that a tensor can have"},
  };
  size_t i = 0;
  while (!td_starts_with(type, refusals[i].start))
    i++;
  return td_fail(error, TD_INVALID_ARGUMENT, "the array's dtype is %s: it holds %s",
                 td_quote(descr).text, refusals[i].what);
}

// numpy itself writes a kind and a size, but also reads the letter of a C type.
static const char *expand_letter(const char *type) {
  static const char *const codes[] = {"?b1", "bi1", "Bu1", "hi2", "Hu2", "ii4", "Iu4", "li8",
                                      "Lu8", "qi8", "Qu8", "ef2", "ff4", "df8", "Fc8", "Dc16"};
  for (size_t i = 0; i < TD_COUNT_OF(codes); i++) {
    if (type[0] == codes[i][0] && !type[1]) return codes[i] + 1;
  }
  return type;
}

static td_code parse_descr(const char *descr, td_npy_header *header, td_error *error) {
  header->is_big_endian = descr[0] == '>';
  const char *type = expand_letter(descr[0] && strchr("<>|=", descr[0]) ? descr + 1 : descr);
  if (type[0] == 'S' || type[0] == 'U') {
    header->dtype = TD_STRING;
    header->is_utf32 = type[0] == 'U';
    if (td_parse_count(type + 1, 0, MAX_STRING_SIZE, &header->item_size, error))
      return td_wrap(error, TD_INVALID_ARGUMENT, "the width of the array's strings");
    header->item_size *= header->is_utf32 ? 4 : 1;
    return TD_OK;
  }
  for (header->dtype = 0; header->dtype < (td_dtype)TD_DTYPE_END; header->dtype++) {
    const td_dtype_info *info = td_dtype_info_of(header->dtype);
    if (!info || !info->numpy || strcmp(info->numpy, type) != 0) continue;
    header->item_size = info->size;
    return TD_OK;
  }
  return fail_type(descr, type, error);
}

static td_code parse_dict(const char *dict, td_npy_header *header, td_error *error) {
  enum { DESCR = 1, ORDER = 2, SHAPE = 4 };
  unsigned seen = 0;
  char key[MAX_WORD_SIZE];
  char descr[MAX_WORD_SIZE];
  const char *at = dict;
  for (bool ok = accept(&at, "{"); ok && parse_word(&at, key) && accept(&at, ":");
       accept(&at, ",")) {
    if (strcmp(key, "descr") == 0) {
      if (accept(&at, "["))
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "this is a structured array, which no tensor can be; save each field apart");
      ok = parse_word(&at, descr);
      seen |= ok ? DESCR : 0;
    } else if (strcmp(key, "fortran_order") == 0) {
      header->is_fortran_order = accept(&at, "True");
      ok = header->is_fortran_order || accept(&at, "False");
      seen |= ok ? ORDER : 0;
    } else {
      ok = strcmp(key, "shape") == 0 && parse_shape(&at, header);
      seen = ok ? seen | SHAPE : 0;
    }
  }
  if (seen == (DESCR | ORDER | SHAPE) && accept(&at, "}")) return parse_descr(descr, header, error);
  return td_fail(error, TD_INVALID_ARGUMENT, "the .npy header is damaged: %s", td_quote(dict).text);
}

td_code td_npy_header_read(td_input *input, td_npy_header *out_header, td_error *error) {
  *out_header = (td_npy_header){0};
  uint8_t start[MAGIC_SIZE + 2];
  TD_TRY(td_input_read(input, 0, start, sizeof start, error));
  uint8_t version = start[MAGIC_SIZE];
  if (memcmp(start, TD_NPY_MAGIC, MAGIC_SIZE) != 0)
    return td_fail(error, TD_INVALID_ARGUMENT, "this is no .npy file");
  if (version < 1 || version > 3)
    return td_fail(error, TD_INVALID_ARGUMENT, ".npy version %u is unknown", version);

  uint32_t dict_size = 0;
  size_t length_size = version == 1 ? 2 : 4;
  TD_TRY(td_input_read(input, sizeof start, &dict_size, length_size, error));
  out_header->size = sizeof start + length_size + dict_size;
  // Only a structured array has a longer dict, and the start of that dict is enough to refuse it.
  char dict[MAX_DICT_SIZE + 1];
  size_t size = td_min(dict_size, MAX_DICT_SIZE);
  TD_TRY(td_input_read(input, sizeof start + length_size, dict, size, error));
  dict[size] = '\0';
  return parse_dict(dict, out_header, error);
}

td_code td_npy_header_format(const td_view *view, uint64_t string_size,
                             char out_header[TD_NPY_MAX_WRITTEN_HEADER], size_t *out_size,
                             td_error *error) {
  const td_dtype_info *info = td_dtype_info_of(view->dtype);
  if (!info->numpy && view->dtype != TD_STRING)
    return td_fail(error, TD_INVALID_ARGUMENT, "numpy has no dtype %s; use .safetensors",
                   info->name);
  if (view->rank > TD_NPY_MAX_RANK)
    return td_fail(error, TD_INVALID_ARGUMENT, "numpy has no arrays of rank %zu; use .safetensors",
                   view->rank);

  // The limit on the rank keeps the text within the buffer.
  char *at = out_header + V1_DICT_OFFSET;
  at += info->numpy ? sprintf(at, "{'descr': '%c%s'", info->size == 1 ? '|' : '<', info->numpy)
                    : sprintf(at, "{'descr': '|S%" PRIu64 "'", string_size);
  at = stpcpy(at, ", 'fortran_order': False, 'shape': (");
  for (size_t i = 0; i < view->rank; i++)
    at += sprintf(at, "%s%" PRId64, i ? ", " : "", view->dims[i]);
  at = stpcpy(at, view->rank == 1 ? ",), }" : "), }");

  size_t used = (size_t)(at - out_header);
  *out_size = td_round_up(used + 1, HEADER_ALIGNMENT);
  memset(at, ' ', *out_size - used);
  out_header[*out_size - 1] = '\n';
  uint16_t dict_size = (uint16_t)(*out_size - V1_DICT_OFFSET);
  memcpy(out_header, TD_NPY_MAGIC "\1", MAGIC_SIZE + 2);
  memcpy(out_header + MAGIC_SIZE + 2, &dict_size, sizeof dict_size);
  return TD_OK;
}
