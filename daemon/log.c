#include "daemon/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

void td_log(td_level level, const char *format, ...) {
  static const char *const labels[] = {
      [TD_LOG_ERROR] = "error: ", [TD_LOG_WARNING] = "warning: ", [TD_LOG_INFO] = ""};
  char text[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);

  char escaped[sizeof text];
  td_escape(text, strlen(text), escaped, sizeof escaped);
  fprintf(stderr, "tensord: %s%s\n", labels[level], escaped);
}
