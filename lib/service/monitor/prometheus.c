// No label needs escaping: none holds a peer's text, and a job's name is checked.
#include "service/monitor/prometheus.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "service/extension.h"
#include "service/follow/following.h"
#include "store/store.h"

struct page {
  td_bytes *text;
  const char *family; // The name that the samples being written share.
  td_code code;       // The first failure.
  td_error *error;
};

TD_PRINTF(2) static void print(struct page *page, const char *format, ...) {
  char line[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  if (page->code == TD_OK)
    page->code = td_bytes_append(page->text, line, strlen(line), page->error);
}

static void begin(struct page *page, const char *family, const char *type, const char *help) {
  page->family = family;
  print(page, "# HELP %s %s\n# TYPE %s %s\n", family, help, family, type);
}

static void write_single(struct page *page, const char *family, const char *type, uint64_t value,
                         const char *help) {
  begin(page, family, type, help);
  print(page, "%s %" PRIu64 "\n", family, value);
}

static void write_labelled(struct page *page, const char *label, const char *text, uint64_t value) {
  print(page, "%s{%s=\"%s\"} %" PRIu64 "\n", page->family, label, text, value);
}

static void write_devices(struct page *page, td_store *store) {
  static const struct {
    const char *family;
    size_t offset;
    const char *help;
  } rows[] = {
      {"tensord_device_bundles", offsetof(td_device_usage, bundle_count), "Bundles on the device."},
      {"tensord_device_bundle_bytes", offsetof(td_device_usage, bundle_bytes),
       "The data of those bundles."},
      {"tensord_device_used_bytes", offsetof(td_device_usage, capacity.used),
       "All that counts against the device's limit."},
      {"tensord_device_held_bytes", offsetof(td_device_usage, capacity.held),
       "The part of that which only readers' mappings or sockets keep alive."},
      {"tensord_device_spare_bytes", offsetof(td_device_usage, capacity.spare),
       "Old files that wait to be reused, and give way to any shortage."},
      {"tensord_device_limit_bytes", offsetof(td_device_usage, capacity.limit),
       "The device's limit. The CPU devices share one."},
      {"tensord_evictions_total", offsetof(td_device_usage, evictions),
       "Versions that were evicted to make room."},
      {"tensord_evicted_bytes_total", offsetof(td_device_usage, evicted_bytes),
       "The data of those versions."},
  };
  for (size_t i = 0; i < TD_COUNT_OF(rows); i++) {
    bool is_counter = td_ends_with(rows[i].family, "_total");
    begin(page, rows[i].family, is_counter ? "counter" : "gauge", rows[i].help);
    td_device *device;
    for (size_t index = 0; (device = td_store_device(store, index)); index++) {
      td_device_usage usage = td_store_usage(store, device);
      write_labelled(page, "device", device->short_name,
                     *(uint64_t *)((char *)&usage + rows[i].offset));
    }
  }
}

static void write_gauge(void *page, const char *family, uint64_t value, const char *help) {
  write_single(page, family, "gauge", value, help);
}

static void write_ops(struct page *page, const td_meter *total) {
  begin(page, "tensord_ops_total", "counter", "Requests that have ended, by kind and status.");
  for (td_op_kind kind = 0; kind < TD_OP_KINDS; kind++) {
    for (size_t code = 0; code < TD_CODES; code++) {
      uint64_t count = total->ops[kind].by_code[code];
      if (count == 0 && code != TD_OK) continue;
      print(page, "%s{op=\"%s\",status=\"%s\"} %" PRIu64 "\n", page->family, td_op_kind_name(kind),
            td_code_name((td_code)code), count);
    }
  }
}

static void write_histogram(struct page *page, const char *op, const struct td_op_meter *meter) {
  uint64_t count = 0;
  for (size_t i = 0; i < TD_LATENCY_BUCKETS; i++) {
    char bound[16] = "+Inf";
    if (td_latency_bounds[i] != UINT64_MAX)
      snprintf(bound, sizeof bound, "%g", (double)td_latency_bounds[i] / 1e6);
    count += meter->by_latency[i];
    print(page, "%s_bucket{op=\"%s\",le=\"%s\"} %" PRIu64 "\n", page->family, op, bound, count);
  }
  print(page, "%s_sum{op=\"%s\"} %.6f\n", page->family, op, (double)meter->microseconds / 1e6);
  print(page, "%s_count{op=\"%s\"} %" PRIu64 "\n", page->family, op, count);
}

static void write_latencies(struct page *page, const td_meter *total) {
  begin(page, "tensord_op_duration_seconds", "histogram",
        "From a request's first frame, or the end of its wait, until all of its answer is queued.");
  for (td_op_kind kind = 0; kind < TD_OP_KINDS; kind++)
    write_histogram(page, td_op_kind_name(kind), &total->ops[kind]);
}

static void write_connections(struct page *page, const td_metrics *metrics, const td_meter *total) {
  static const char *const reasons[TD_DROP_KINDS] = {[TD_DROP_UNAUTHENTICATED] = "unauthenticated",
                                                     [TD_DROP_LIMIT] = "limit",
                                                     [TD_DROP_HANDSHAKE] = "handshake",
                                                     [TD_DROP_STALL] = "stall",
                                                     [TD_DROP_REQUEST] = "request"};
  write_single(page, "tensord_connections", "gauge", metrics->connections,
               "Open connections that have been admitted.");
  write_single(page, "tensord_connections_limit", "gauge", metrics->connection_limit,
               "The most that may be.");
  write_single(page, "tensord_connections_accepted_total", "counter", total->accepted,
               "Connections accepted, admitted or not.");
  begin(page, "tensord_connections_dropped_total", "counter", "Peers turned away or dropped.");
  for (size_t i = 0; i < TD_DROP_KINDS; i++)
    write_labelled(page, "reason", reasons[i], total->dropped[i]);
  write_single(page, "tensord_received_bytes_total", "counter", total->bytes_received,
               "Bytes from peers, after decryption.");
  write_single(page, "tensord_sent_bytes_total", "counter", total->bytes_sent,
               "Bytes to peers, before encryption.");
  write_single(page, "tensord_spliced_bytes_total", "counter", total->bytes_lent,
               "Those of them that went to the socket with no copy.");
  write_single(page, "tensord_saved_bytes_total", "counter", total->bytes_saved,
               "Bytes of tensors that deltas and compression kept off the wire.");
}

struct tally {
  uint64_t count;
  uint64_t connected;
  uint64_t failing;
  uint64_t most_lag_ms;
};

static td_code count_follower(void *tally, const td_follower *follower) {
  struct tally *self = tally;
  self->count++;
  self->connected += follower->is_connected;
  self->failing += follower->is_failing;
  self->most_lag_ms = td_max(self->most_lag_ms, td_follower_lag_ms(follower));
  return TD_OK;
}

static void write_tally(struct page *page, const char *family, const char *lag_family,
                        struct tally tally) {
  write_labelled(page, "state", "connected", tally.connected);
  write_labelled(page, "state", "cut_off", tally.count - tally.connected);
  write_single(page, family, "gauge", tally.failing,
               "Those with a failure that is not yet overcome.");
  begin(page, lag_family, "gauge", "The longest that the copy has been behind, or cut off.");
  print(page, "%s %.3f\n", lag_family, (double)tally.most_lag_ms / 1000);
}

static void write_following(struct page *page, td_following *following) {
  struct tally sources = {0};
  struct tally followers = {0};
  (void)!td_following_visit_sources(following, count_follower, &sources);
  (void)!td_following_visit_followers(following, count_follower, &followers);
  begin(page, "tensord_sources", "gauge", "The daemons that this one follows.");
  write_tally(page, "tensord_sources_failing", "tensord_follow_lag_seconds", sources);
  begin(page, "tensord_followers", "gauge", "The daemons that follow this one, directly or not.");
  write_tally(page, "tensord_followers_failing", "tensord_followers_lag_seconds", followers);
}

td_code td_prometheus_write(const td_service *service, td_bytes *text, td_error *error) {
  struct page page = {.text = text, .error = error};
  td_meter total;
  td_metrics_total(service->metrics, &total);
  begin(&page, "tensord_build_info", "gauge", "The daemon's version.");
  write_labelled(&page, "version", TD_VERSION, 1);
  write_single(&page, "tensord_uptime_seconds", "gauge",
               (td_steady_now() - service->metrics->started) / 1000000,
               "Since the daemon started.");
  write_devices(&page, service->store);
  service->extension->write_gauges(service, write_gauge, &page);
  write_following(&page, service->following);
  write_ops(&page, &total);
  write_latencies(&page, &total);
  write_connections(&page, service->metrics, &total);
  return page.code;
}
