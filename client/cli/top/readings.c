#include "client/cli/top/readings.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "client/cli/clients.h"
#include "client/cli/followers.h"
#include "client/cli/print.h"
#include "client/cli/reported.h"

enum {
  MOST_PREFIXES = 64,
  LINGER_MILLISECONDS = 10000, // A client that has fallen quiet is shown for this long.
  // A walk of the names takes time, so the pause after one is this many times as long.
  PAUSE_PER_WALK = 100,
};

void td_readings_fini(td_readings *readings) {
  td_daemon_status_free(readings->status);
  td_client_report_free(readings->report);
  td_prefix_report_free(readings->prefixes);
  td_bytes_fini(&readings->followers);
  td_bytes_fini(&readings->devices);
  td_bytes_fini(&readings->clients);
}

// Rates

static uint64_t total_of(const td_daemon_status *status, td_measure measure) {
  static const struct {
    const char *op;
    td_measure measure;
  } kinds[] = {{"send", TD_SENDS},   {"commit", TD_SENDS}, {"fetch", TD_FETCHES},
               {"take", TD_FETCHES}, {"map", TD_FETCHES},  {"share", TD_FETCHES},
               {"pop", TD_FETCHES},  {"relay", TD_FETCHES}};
  if (measure == TD_BYTES_IN) return status->bytes_received;
  if (measure == TD_BYTES_OUT) return status->bytes_sent;
  uint64_t total = 0;
  for (const td_op_total *op = status->ops; op < status->ops + status->op_count; op++) {
    if (op->code != TD_OK && measure == TD_FAILURES) total += op->count;
    for (size_t i = 0; op->code == TD_OK && i < TD_COUNT_OF(kinds); i++)
      total += kinds[i].measure == measure && strcmp(kinds[i].op, op->op) == 0 ? op->count : 0;
  }
  return total;
}

static double per_second(uint64_t before, uint64_t after, uint64_t milliseconds) {
  return after > before && milliseconds ? 1000 * (double)(after - before) / (double)milliseconds
                                        : 0;
}

// The daemon's own clock times the rates, so a slow answer does not distort them. A daemon that has
// restarted counts from 0.
static void add_rates(td_readings *self, const td_daemon_status *before) {
  static const td_daemon_status start;
  const td_daemon_status *now = self->status;
  if (before->life != now->life) before = &start;
  double *rates = self->rates[self->rate_count++ % TD_RATES_KEPT];
  for (td_measure measure = 0; measure < TD_MEASURES; measure++)
    rates[measure] = per_second(total_of(before, measure), total_of(now, measure),
                                now->uptime_ms - td_min(before->uptime_ms, now->uptime_ms));
}

size_t td_readings_span(const td_readings *readings) {
  return td_min(readings->rate_count, TD_RATES_KEPT);
}

double td_readings_rate(const td_readings *readings, td_measure measure, size_t age) {
  return readings->rates[(readings->rate_count - 1 - age) % TD_RATES_KEPT][measure];
}

static int compare_lags(const void *left, const void *right) {
  const td_follower_reading *a = left, *b = right;
  if (a->is_own != b->is_own) return a->is_own ? -1 : 1;
  if (a->info->lag_ms != b->info->lag_ms) return a->info->lag_ms > b->info->lag_ms ? -1 : 1;
  return strcmp(a->info->name, b->info->name);
}

static td_code sort_followers(td_readings *self, td_error *error) {
  const td_daemon_status *status = self->status;
  size_t count = status->source_count + status->follower_count;
  self->followers.size = 0;
  for (size_t i = 0; i < count; i++) {
    bool is_own = i < status->source_count;
    td_follower_reading reading = {
        is_own ? status->sources[i] : status->followers[i - status->source_count], is_own};
    TD_TRY(td_bytes_append(&self->followers, &reading, sizeof reading, error));
  }
  if (count) qsort(self->followers.data, count, sizeof(td_follower_reading), compare_lags);
  return TD_OK;
}

static td_code update_status(td_readings *self, td_client *client, td_error *error) {
  td_daemon_status *before = self->status;
  TD_TRY(td_client_status(client, &self->status, error));
  if (before) add_rates(self, before);
  if (before && before->life != self->status->life) self->prefixes_due = 0;
  td_daemon_status_free(before);
  return sort_followers(self, error);
}

// Devices

struct device_list {
  td_bytes devices;
  td_code code;
  td_error *error;
};

static bool add_device(void *context, const td_device_info *info) {
  struct device_list *list = context;
  td_device_reading reading = {.info = *info};
  reading.info.name = NULL;
  snprintf(reading.name.text, sizeof reading.name.text, "%s", info->name);
  list->code = td_bytes_append(&list->devices, &reading, sizeof reading, list->error);
  return list->code == TD_OK;
}

static td_code update_devices(td_readings *self, td_client *client, td_error *error) {
  struct device_list list = {.error = error};
  td_code code = td_client_devices(client, add_device, &list, error);
  if (code == TD_OK) code = list.code;
  td_bytes_fini(code ? &list.devices : &self->devices);
  if (code == TD_OK) self->devices = list.devices;
  return code;
}

// Clients

static int compare_with_id(const void *id, const void *entry) {
  uint64_t a = *(const uint64_t *)id;
  uint64_t b = (*(const td_client_info *const *)entry)->id;
  return (a > b) - (a < b);
}

static uint64_t traffic_of(const td_client_info *info) {
  return info->bytes_received + info->bytes_sent;
}

// A client that the last report lacks is new, or was quiet and so has no known rate.
static double rate_of(const td_client_info *info, const td_client_report *report,
                      uint64_t interval_ms) {
  const td_client_info *const *found =
      report && report->count
          ? bsearch(&info->id, report->clients, report->count, sizeof(void *), compare_with_id)
          : NULL;
  if (found && (*found)->age_ms <= info->age_ms)
    return per_second(traffic_of(*found), traffic_of(info), info->age_ms - (*found)->age_ms);
  return info->age_ms <= interval_ms ? per_second(0, traffic_of(info), interval_ms) : 0;
}

static bool is_stuck(const td_client_info *info) {
  for (size_t i = 0; i < info->activity_count; i++) {
    if (strcmp(info->activities[i]->state, "stalled") == 0) return true;
  }
  return info->is_gone;
}

static int compare_urgency(const void *left, const void *right) {
  const td_client_reading *a = left, *b = right;
  if (is_stuck(a->info) != is_stuck(b->info)) return is_stuck(a->info) ? -1 : 1;
  if (a->info->held != b->info->held) return a->info->held > b->info->held ? -1 : 1;
  if (a->rate != b->rate) return a->rate > b->rate ? -1 : 1;
  return (a->info->id > b->info->id) - (a->info->id < b->info->id);
}

static td_code update_clients(td_readings *self, td_client *client, uint64_t interval_ms,
                              td_error *error) {
  td_client_report *report;
  TD_TRY(td_client_list_clients(client, td_max(interval_ms, LINGER_MILLISECONDS), &report, error));
  td_bytes clients = {0};
  td_code code = TD_OK;
  for (size_t i = 0; code == TD_OK && i < report->count; i++) {
    const td_client_info *info = report->clients[i];
    td_client_reading reading = {info, rate_of(info, self->report, interval_ms)};
    if (!info->is_self) code = td_bytes_append(&clients, &reading, sizeof reading, error);
  }
  td_bytes_fini(code ? &clients : &self->clients);
  td_client_report_free(code ? report : self->report);
  if (code) return code;
  if (clients.size)
    qsort(clients.data, clients.size / sizeof(td_client_reading), sizeof(td_client_reading),
          compare_urgency);
  self->clients = clients;
  self->report = report;
  return TD_OK;
}

// Prefixes

static td_code update_prefixes(td_readings *self, td_client *client, td_error *error) {
  uint64_t began = td_steady_now();
  if (began < self->prefixes_due) return TD_OK;
  td_prefix_report *before = self->prefixes;
  td_code code =
      td_client_list_prefixes(client, self->prefix, MOST_PREFIXES, &self->prefixes, error);
  uint64_t ended = td_steady_now();
  self->prefixes_due = ended + PAUSE_PER_WALK * (ended - began);
  if (code) return code;
  self->prefixes_taken = ended;
  td_prefix_report_free(before);
  return TD_OK;
}

td_code td_readings_update(td_readings *readings, td_client *client, uint64_t interval_ms,
                           td_error *error) {
  TD_TRY(update_status(readings, client, error));
  TD_TRY(update_devices(readings, client, error));
  TD_TRY(update_clients(readings, client, interval_ms, error));
  return update_prefixes(readings, client, error);
}

// JSON

static json_t *rates_json(const td_readings *self) {
  static const char *const keys[TD_MEASURES] = {"sends", "fetches", "failures", "bytes_received",
                                                "bytes_sent"};
  json_t *object = json_object();
  for (td_measure measure = 0; measure < TD_MEASURES; measure++)
    json_object_set_new(object, keys[measure], json_real(td_readings_rate(self, measure, 0)));
  return object;
}

static json_t *devices_json(const td_readings *self) {
  json_t *list = json_array();
  const td_device_reading *all = (const td_device_reading *)self->devices.data;
  for (size_t i = 0; i < self->devices.size / sizeof *all; i++) {
    td_device_info info = all[i].info;
    info.name = all[i].name.text;
    json_array_append_new(list, td_device_json(&info));
  }
  return list;
}

static json_t *prefixes_json(const td_prefix_report *report) {
  json_t *list = json_array();
  for (size_t i = 0; i < report->count; i++) {
    const td_prefix_info *info = report->largest[i];
    json_array_append_new(list, json_pack("{s:o, s:o, s:o}", "prefix", td_text_json(info->prefix),
                                          "bundle_count", td_count_json(info->bundle_count), "size",
                                          td_count_json(info->size)));
  }
  return list;
}

static json_t *clients_json(const td_readings *self) {
  json_t *list = json_array();
  const td_client_reading *all = (const td_client_reading *)self->clients.data;
  for (size_t i = 0; i < self->clients.size / sizeof *all; i++) {
    json_t *object = td_client_json(all[i].info);
    json_object_set_new(object, "bytes_per_second", json_real(all[i].rate));
    json_array_append_new(list, object);
  }
  return list;
}

json_t *td_readings_json(const td_readings *readings) {
  json_t *object = json_pack("{s:o, s:o, s:o, s:o, s:o}", "uptime_ms",
                             td_count_json(readings->status->uptime_ms), "per_second",
                             rates_json(readings), "devices", devices_json(readings), "prefixes",
                             prefixes_json(readings->prefixes), "clients", clients_json(readings));
  td_add_followers_json(readings->status, object);
  return object;
}
