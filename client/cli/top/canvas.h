// A grid of character cells that is drawn on, and then printed in one go. Whatever text it is
// given, nothing lands outside the place meant for it, and nothing can control the terminal.
#ifndef TD_CLI_TOP_CANVAS_H
#define TD_CLI_TOP_CANVAS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

typedef enum td_ink {
  TD_INK_PLAIN,
  TD_INK_FAINT,
  TD_INK_STRONG,
  TD_INK_TITLE,
  TD_INK_GOOD,
  TD_INK_WARNING,
  TD_INK_BAD,
  TD_INK_INWARD, // This and the next tell data that comes to the daemon from data that leaves it.
  TD_INK_OUTWARD,
} td_ink;

// What the output can show.
typedef struct td_look {
  bool is_screen; // Each frame replaces the last. Otherwise frames are plain text.
  bool has_colour;
  bool has_unicode;
} td_look;

typedef struct td_canvas {
  td_look look;
  int width;
  int height;
  struct td_cell *cells;
} td_canvas;

// Some cells of one row. What lies outside the canvas is not drawn.
typedef struct td_strip {
  int row;
  int left;
  int width;
} td_strip;

TD_MUST_USE td_code td_canvas_init(td_canvas *canvas, td_look look, int width, int height,
                                   td_error *error);
void td_canvas_fini(td_canvas *canvas);

// Returns how many cells the text would take.
int td_canvas_measure(const td_canvas *canvas, const char *text);

// A text that is too long is cut, and ends with a mark. Returns the rest of the strip.
td_strip td_canvas_write(td_canvas *canvas, td_strip strip, td_ink ink, const char *text);
void td_canvas_write_right(td_canvas *canvas, td_strip strip, td_ink ink, const char *text);

// Draws a bar that fills `share` of the strip, from 0 to 1.
void td_canvas_bar(td_canvas *canvas, td_strip strip, td_ink ink, double share);

// Draws a column of this height, from 0 to 1, in `rows` rows that begin with the strip's.
void td_canvas_column(td_canvas *canvas, td_strip strip, int rows, td_ink ink, double share);

void td_canvas_print(const td_canvas *canvas, FILE *stream);

#endif
