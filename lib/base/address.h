// The text of an address: HOST:PORT, [V6]:PORT, tls:HOST:PORT or unix:PATH.
#ifndef TD_BASE_ADDRESS_H
#define TD_BASE_ADDRESS_H

#include <stdbool.h>

#include "tensord/status.h"

#define TD_DEFAULT_ADDRESS "127.0.0.1:2222"

typedef struct td_address {
  bool is_unix;
  bool is_tls;
  char path[108]; // The size of sun_path.
  char host[256];
  char port[6];
} td_address;

TD_MUST_USE td_code td_address_parse(const char *text, td_address *out_address, td_error *error);

#endif
