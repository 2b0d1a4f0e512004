#include "client/cli/top/canvas.h"

#include <wchar.h>

#include "base/memory/allocator.h"
#include "base/text.h"

// A wide character's second cell has no text.
typedef struct td_cell {
  char text[5];
  td_ink ink;
} td_cell;

static size_t size_of_cells(const td_canvas *canvas) {
  return (size_t)canvas->width * (size_t)canvas->height * sizeof(td_cell);
}

td_code td_canvas_init(td_canvas *canvas, td_look look, int width, int height, td_error *error) {
  *canvas = (td_canvas){look, width, height, NULL};
  canvas->cells = td_allocate(NULL, size_of_cells(canvas), error);
  if (!canvas->cells) return TD_RESOURCE_EXHAUSTED;
  for (int i = 0; i < width * height; i++)
    canvas->cells[i] = (td_cell){" ", TD_INK_PLAIN};
  return TD_OK;
}

void td_canvas_fini(td_canvas *canvas) {
  td_deallocate(NULL, canvas->cells, size_of_cells(canvas));
}

static void put(td_canvas *canvas, int row, int column, td_ink ink, const char *text, size_t size) {
  if (row < 0 || row >= canvas->height || column < 0 || column >= canvas->width) return;
  td_cell *cell = &canvas->cells[row * canvas->width + column];
  *cell = (td_cell){.ink = ink};
  memcpy(cell->text, text, size);
}

static void put_symbol(td_canvas *canvas, int row, int column, td_ink ink, const char *symbol) {
  put(canvas, row, column, ink, symbol, strlen(symbol));
}

// Text

// One character, or the escapes that stand for it.
struct glyph {
  char text[sizeof "\\xNN" * 4];
  int width;
  bool is_escaped;
};

// A character that takes no cell is escaped too, since terminals disagree on what it does.
static struct glyph take_glyph(const td_canvas *canvas, const char **text) {
  uint32_t character = 0;
  size_t size = td_utf8_decode(*text, strnlen(*text, 4), &character);
  struct glyph glyph = {.width = size ? wcwidth((wchar_t)character) : 0};
  glyph.is_escaped = glyph.width <= 0 || (size > 1 && !canvas->look.has_unicode);
  if (size == 0) size = 1;
  if (glyph.is_escaped) {
    glyph.width = 0;
    for (size_t i = 0; i < size; i++)
      glyph.width += snprintf(glyph.text + 4 * i, sizeof "\\xNN", "\\x%02x", (uint8_t)(*text)[i]);
  } else {
    memcpy(glyph.text, *text, size);
  }
  *text += size;
  return glyph;
}

int td_canvas_measure(const td_canvas *canvas, const char *text) {
  int width = 0;
  while (*text && width <= canvas->width)
    width += take_glyph(canvas, &text).width;
  return width;
}

td_strip td_canvas_write(td_canvas *canvas, td_strip strip, td_ink ink, const char *text) {
  if (strip.width > canvas->width - strip.left) strip.width = canvas->width - strip.left;
  if (strip.width <= 0) return strip;
  bool is_cut = td_canvas_measure(canvas, text) > strip.width;
  int used = 0;
  while (*text) {
    struct glyph glyph = take_glyph(canvas, &text);
    if (used + glyph.width > strip.width - is_cut) break;
    for (int i = 0; i < glyph.width; i++, used++) {
      if (glyph.is_escaped)
        put(canvas, strip.row, strip.left + used, ink, &glyph.text[i], 1);
      else
        put_symbol(canvas, strip.row, strip.left + used, ink, i == 0 ? glyph.text : "");
    }
  }
  if (is_cut)
    put_symbol(canvas, strip.row, strip.left + used++, ink, canvas->look.has_unicode ? "…" : "~");
  return (td_strip){strip.row, strip.left + used, strip.width - used};
}

void td_canvas_write_right(td_canvas *canvas, td_strip strip, td_ink ink, const char *text) {
  int spare = strip.width - td_canvas_measure(canvas, text);
  if (spare > 0) strip = (td_strip){strip.row, strip.left + spare, strip.width - spare};
  td_canvas_write(canvas, strip, ink, text);
}

// Shapes

// Returns how many of `most` steps stand for the share. Only a share of 0 gives none.
static int steps_of(double share, int most) {
  if (!(share > 0)) return 0;
  int steps = share < 1 ? (int)(share * most + 0.5) : most;
  return steps > 0 ? steps : 1;
}

void td_canvas_bar(td_canvas *canvas, td_strip strip, td_ink ink, double share) {
  bool has_unicode = canvas->look.has_unicode;
  int filled = steps_of(share, strip.width);
  for (int i = 0; i < strip.width; i++) {
    if (i < filled)
      put_symbol(canvas, strip.row, strip.left + i, ink, has_unicode ? "━" : "#");
    else
      put_symbol(canvas, strip.row, strip.left + i, TD_INK_FAINT, has_unicode ? "·" : ".");
  }
}

void td_canvas_column(td_canvas *canvas, td_strip strip, int rows, td_ink ink, double share) {
  enum { LEVELS = 8 };
  static const char *const symbols[2][LEVELS] = {{"_", "_", "-", "-", "=", "=", "#", "#"},
                                                 {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}};
  bool has_unicode = canvas->look.has_unicode;
  int left = steps_of(share, rows * LEVELS);
  int row = strip.row + rows - 1;
  if (left == 0) put_symbol(canvas, row, strip.left, TD_INK_FAINT, has_unicode ? "·" : ".");
  for (; left > 0; left -= LEVELS, row--)
    put_symbol(canvas, row, strip.left, ink,
               symbols[has_unicode][(left < LEVELS ? left : LEVELS) - 1]);
}

// Printing

static void print_ink(const td_canvas *canvas, td_ink ink, FILE *stream) {
  static const char *const codes[][2] = {
      [TD_INK_PLAIN] = {"", ""},      [TD_INK_FAINT] = {";2", ";2"},
      [TD_INK_STRONG] = {";1", ";1"}, [TD_INK_TITLE] = {";1", ";1;34"},
      [TD_INK_GOOD] = {"", ";32"},    [TD_INK_WARNING] = {";1", ";33"},
      [TD_INK_BAD] = {";1", ";1;31"}, [TD_INK_INWARD] = {"", ";36"},
      [TD_INK_OUTWARD] = {"", ";35"}};
  if (canvas->look.is_screen) fprintf(stream, "\033[0%sm", codes[ink][canvas->look.has_colour]);
}

static int used_width(const td_canvas *canvas, int row) {
  int width = canvas->width;
  while (width > 0 && canvas->cells[row * canvas->width + width - 1].text[0] == ' ')
    width--;
  return width;
}

static void print_row(const td_canvas *canvas, int row, FILE *stream) {
  const td_cell *cells = &canvas->cells[(size_t)row * (size_t)canvas->width];
  td_ink ink = TD_INK_PLAIN;
  for (int i = 0, width = used_width(canvas, row); i < width; i++) {
    if (cells[i].ink != ink && cells[i].text[0] != ' ')
      print_ink(canvas, ink = cells[i].ink, stream);
    fputs(cells[i].text, stream);
  }
  if (ink != TD_INK_PLAIN) print_ink(canvas, TD_INK_PLAIN, stream);
}

// On a screen each row is written over its old text, which does not flicker as clearing would. To
// erase after a full row would take its last cell.
void td_canvas_print(const td_canvas *canvas, FILE *stream) {
  bool is_screen = canvas->look.is_screen;
  int height = canvas->height;
  while (!is_screen && height > 0 && used_width(canvas, height - 1) == 0)
    height--;
  for (int row = 0; row < height; row++) {
    if (is_screen) fprintf(stream, "\033[%d;1H", row + 1);
    print_row(canvas, row, stream);
    if (!is_screen)
      fputc('\n', stream);
    else if (used_width(canvas, row) < canvas->width)
      fputs("\033[K", stream);
  }
}
