#include "daemon/follow/settings.h"

#include <unistd.h>

#include "base/address.h"
#include "base/hash.h"
#include "store/store.h"

static td_code check_advertised(const char *text, td_error *error) {
  td_address address;
  TD_TRY(td_address_parse(text, &address, error));
  td_network numeric;
  bool is_wildcard = td_network_parse(address.host, &numeric, NULL) == TD_OK &&
                     memcmp(numeric.ip.bytes, in6addr_any.s6_addr, numeric.ip.size) == 0;
  if (!address.is_unix && !is_wildcard && strcmp(address.port, "0") != 0) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "--advertise needs the host and the port at which other followers reach this one, "
                 "not %s",
                 td_quote(text).text);
}

td_code td_follow_check_config(const td_config *config, td_error *error) {
  if (config->follow.count > TD_MAX_SOURCES ||
      config->follow_prefix.count > TD_MAX_FOLLOWED_PREFIXES)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "a daemon can follow at most %d sources and %d prefixes", TD_MAX_SOURCES,
                   TD_MAX_FOLLOWED_PREFIXES);
  if (config->follow.count == 0 &&
      (config->follow_prefix.count > 0 || config->follow_device || config->advertise))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "--follow-prefix, --follow-device and --advertise need --follow");
  if (config->advertise) TD_TRY(check_advertised(config->advertise, error));
  return td_outgoing_policy_load(&(td_outgoing_policy){0}, config, error);
}

static td_code find_device(td_daemon *daemon, const td_config *config, td_device **out_device,
                           td_error *error) {
  td_code code =
      td_store_choose_device(daemon->service.store, config->follow_device, out_device, error);
  return code ? td_wrap(error, code, "--follow-device") : TD_OK;
}

td_code td_follow_check_with_store(td_daemon *daemon, const td_config *config, td_error *error) {
  TD_TRY(td_follow_check_config(config, error));
  return find_device(daemon, config, &(td_device *){0}, error);
}

static uint64_t hash_texts(const char *const *texts, size_t count, uint64_t hash) {
  for (size_t i = 0; i < count; i++)
    hash = td_hash(texts[i], strlen(texts[i]), hash);
  return hash + 1;
}

static uint64_t hash_settings(const td_follow_settings *settings) {
  const char *others[] = {settings->name, settings->device ? settings->device->name : ""};
  uint64_t hash = hash_texts(settings->sources, settings->source_count, 0);
  return hash_texts(others, 2, hash_texts(settings->prefixes, settings->prefix_count, hash));
}

td_code td_follow_apply_config(td_daemon *daemon, const td_config *config, td_error *error) {
  char host[HOST_NAME_MAX + 1] = "";
  gethostname(host, sizeof host);
  char name[sizeof host + sizeof(td_phrase) + sizeof " ()"];
  snprintf(name, sizeof name, "%s (%s)", host, td_endpoint_name(daemon->endpoints).text);
  td_follow_settings settings = {.sources = config->follow.items,
                                 .source_count = config->follow.count,
                                 .prefixes = config->follow_prefix.items,
                                 .prefix_count = config->follow_prefix.count,
                                 .name = config->advertise ? config->advertise : name,
                                 .offers_relay = config->advertise};
  TD_TRY(find_device(daemon, config, &settings.device, error));
  if (settings.source_count == 0 && !daemon->following_hash) return TD_OK;
  td_outgoing_policy policy;
  TD_TRY(td_outgoing_policy_load(&policy, config, error));
  td_socket_connector_set_policy(&daemon->connector, &policy);
  if (hash_settings(&settings) == daemon->following_hash) return TD_OK;
  TD_TRY(td_following_start(daemon->service.following, &settings, &daemon->connector.connector,
                            error));
  daemon->following_hash = hash_settings(&settings);
  for (size_t i = 0; i < settings.source_count; i++)
    td_log(&daemon->logger, TD_LOG_INFO, "following %s", settings.sources[i]);
  return TD_OK;
}
