#include "runtime/kernels/math/equation.h"

#include <inttypes.h>

#include "base/numbers.h"

#define ELLIPSIS "..."
#define ARROW "->"

// The text for one tensor: letters, with at most one ellipsis among them.
struct term {
  td_span before;
  td_span after;
  bool has_ellipsis;
};

static bool is_letter(uint8_t byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

static td_span take_letters(td_span *text) {
  size_t count = 0;
  while (count < text->size && is_letter(text->data[count]))
    count++;
  return td_span_take(text, count);
}

static bool take_word(td_span *text, const char *word) {
  size_t size = strlen(word);
  if (text->size < size || memcmp(text->data, word, size) != 0) return false;
  td_span_take(text, size);
  return true;
}

static struct term take_term(td_span *text) {
  struct term term = {.before = take_letters(text)};
  term.has_ellipsis = take_word(text, ELLIPSIS);
  term.after = take_letters(text);
  return term;
}

static size_t letter_count(const struct term *term) {
  return term->before.size + term->after.size;
}

// The term's letters and its `covered` axes must not be more than TD_MAX_RANK.
static void label_axes(const struct term *term, size_t covered, td_labels *out_labels) {
  out_labels->count = 0;
  for (size_t i = 0; i < term->before.size; i++)
    out_labels->items[out_labels->count++] = term->before.data[i];
  for (size_t i = covered; i-- > 0;)
    out_labels->items[out_labels->count++] = (td_label)(TD_LAST_ELLIPSIS_LABEL + i);
  for (size_t i = 0; i < term->after.size; i++)
    out_labels->items[out_labels->count++] = term->after.data[i];
}

static td_code note_length(td_kernel_context *context, td_equation *equation, td_label label,
                           int64_t length) {
  int64_t *known = &equation->lengths[label];
  bool broadcasts = label >= TD_LAST_ELLIPSIS_LABEL;
  if (*known < 0 || (broadcasts && *known == 1)) *known = length;
  if (*known == length || (broadcasts && length == 1)) return TD_OK;
  if (broadcasts)
    return td_kernel_refuse(
        context, "under the ellipsis, lengths %" PRId64 " and %" PRId64 " cannot be broadcast",
        *known, length);
  return td_kernel_refuse(context, "the axes labelled %c have lengths %" PRId64 " and %" PRId64,
                          label, *known, length);
}

// Gives the number of axes that the input's ellipsis covers.
static td_code match_input(td_kernel_context *context, td_equation *equation, size_t index,
                           const struct term *term, size_t *out_covered) {
  td_view input = td_kernel_input(context, index);
  size_t letters = letter_count(term);
  if (term->has_ellipsis ? input.rank < letters : input.rank != letters)
    return td_kernel_refuse(context, "input %zu has %zu labels, but shape %s", index, letters,
                            td_view_shape_text(&input).text);
  *out_covered = input.rank - letters;
  td_labels *labels = &equation->inputs[index];
  label_axes(term, *out_covered, labels);
  for (size_t axis = 0; axis < input.rank; axis++)
    TD_TRY(note_length(context, equation, labels->items[axis], input.dims[axis]));
  return TD_OK;
}

static td_code match_output(td_kernel_context *context, td_equation *equation,
                            const struct term *term, size_t covered) {
  if (covered > 0 && !term->has_ellipsis)
    return td_kernel_refuse(context, "an ellipsis covers %zu axes, so the output needs one too",
                            covered);
  if (letter_count(term) + covered > TD_MAX_RANK)
    return td_kernel_refuse(context, "the output's rank is above the limit of %d", TD_MAX_RANK);
  label_axes(term, covered, &equation->output);
  for (size_t axis = 0; axis < equation->output.count; axis++) {
    td_label label = equation->output.items[axis];
    if (equation->lengths[label] < 0)
      return td_kernel_refuse(context, "the output has the label %c, which no input has", label);
  }
  return TD_OK;
}

static td_code match(td_kernel_context *context, td_span text, td_equation *equation) {
  struct term inputs[2] = {take_term(&text)};
  size_t count = 1;
  if (take_word(&text, ",")) inputs[count++] = take_term(&text);
  bool has_arrow = take_word(&text, ARROW);
  struct term output = take_term(&text);
  if (!has_arrow || text.size > 0)
    return td_kernel_refuse(context, "it must be one or two terms, " ARROW
                                     " and a term, each of letters and at most one " ELLIPSIS);
  if (count != td_kernel_input_count(context))
    return td_kernel_refuse(context, "it has %zu inputs, but the node has %zu", count,
                            td_kernel_input_count(context));
  size_t covered[2] = {0, 0};
  for (size_t i = 0; i < count; i++)
    TD_TRY(match_input(context, equation, i, &inputs[i], &covered[i]));
  return match_output(context, equation, &output, td_max(covered[0], covered[1]));
}

td_code td_equation_read(td_kernel_context *context, td_equation *out_equation) {
  td_string given = td_kernel_value(context, "equation").string;
  td_span text = given.size ? (td_span){given.data, given.size} : td_span_of("");
  for (size_t i = 0; i < TD_LABEL_END; i++)
    out_equation->lengths[i] = -1;
  out_equation->inputs[1].count = 0;
  td_code code = match(context, text, out_equation);
  return code ? td_wrap(td_kernel_error(context), code, "the equation %s", td_quote_span(text).text)
              : TD_OK;
}
