#include "client/cli/rights.h"

#include "base/units.h"

static void add_prefixes(td_table *table, const char *title, const char *const *prefixes,
                         size_t count) {
  for (size_t i = 0; i < count && *prefixes[i]; i++) {
    td_table_add(table, i == 0 ? title : "");
    td_table_add(table, prefixes[i]);
  }
}

void td_table_add_rights(td_table *table, const td_daemon_status *status) {
  if (status->principal) {
    td_table_add(table, "Your name:");
    td_table_add(table, status->principal);
  }
  add_prefixes(table, "You may read:", status->read_prefixes, status->read_prefix_count);
  add_prefixes(table, "You may write:", status->write_prefixes, status->write_prefix_count);
  if (!status->quota) return;
  td_table_add(table, "Your quota:");
  td_table_addf(table, "%s of %s", td_format_size(status->quota_used).text,
                td_format_size(status->quota).text);
}

static json_t *prefixes_json(const char *const *prefixes, size_t count) {
  json_t *array = json_array();
  for (size_t i = 0; i < count; i++)
    json_array_append_new(array, json_string(prefixes[i]));
  return array;
}

void td_add_rights_json(const td_daemon_status *status, json_t *object) {
  json_object_update_new(
      object,
      json_pack("{s:s?, s:o, s:o, s:o, s:I}", "principal", status->principal, "read_prefixes",
                prefixes_json(status->read_prefixes, status->read_prefix_count), "write_prefixes",
                prefixes_json(status->write_prefixes, status->write_prefix_count), "quota",
                status->quota ? json_integer((json_int_t)status->quota) : json_null(), "quota_used",
                (json_int_t)status->quota_used));
}
