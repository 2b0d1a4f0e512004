// What `tensorctl top` knows of a daemon: its latest answers, and the rates between its answers.
#ifndef TD_CLI_TOP_READINGS_H
#define TD_CLI_TOP_READINGS_H

#include <jansson.h>

#include "base/bytes.h"
#include "base/text.h"
#include "tensord/client.h"

typedef enum td_measure {
  TD_SENDS,
  TD_FETCHES,
  TD_FAILURES,
  TD_BYTES_IN,
  TD_BYTES_OUT,
  TD_MEASURES
} td_measure;

enum { TD_RATES_KEPT = 512 };

typedef struct td_device_reading {
  td_phrase name;
  td_device_info info; // Has no name.
} td_device_reading;

typedef struct td_client_reading {
  const td_client_info *info;
  double rate; // The bytes that it moves in a second, both ways.
} td_client_reading;

typedef struct td_follower_reading {
  const td_follower_info *info;
  bool is_own; // It is the daemon's own following of a source.
} td_follower_reading;

// Set `prefix`, and leave the rest zero.
typedef struct td_readings {
  const char *prefix;
  td_daemon_status *status;
  td_bytes followers; // An array of td_follower_reading: its own first, and then by their lag.
  td_bytes devices;   // An array of td_device_reading.
  td_client_report *report;
  td_bytes clients; // An array of td_client_reading, those that most need a look first.
  td_prefix_report *prefixes;
  uint64_t prefixes_taken; // This and the next are on td_steady_now's clock.
  uint64_t prefixes_due;
  double rates[TD_RATES_KEPT][TD_MEASURES]; // A ring, in units a second.
  size_t rate_count;                        // Of all that have ever been put in the ring.
} td_readings;

void td_readings_fini(td_readings *readings);

// Asks the daemon. After a failure, each of the readings is either new or as it was.
TD_MUST_USE td_code td_readings_update(td_readings *readings, td_client *client,
                                       uint64_t interval_ms, td_error *error);

// Returns how many rates of each kind are known.
size_t td_readings_span(const td_readings *readings);

// Returns a known rate. The latest has the age 0.
double td_readings_rate(const td_readings *readings, td_measure measure, size_t age);

// There must have been two updates.
json_t *td_readings_json(const td_readings *readings);

#endif
