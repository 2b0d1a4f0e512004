// The requests that find one bundle, perhaps after a wait: fetch, stat, take, map and share.
#ifndef TD_SERVICE_FETCH_H
#define TD_SERVICE_FETCH_H

#include "service/requests.h"

td_handler td_handle_fetch;
td_handler td_handle_stat;
td_handler td_handle_take;
td_handler td_handle_map;
td_handler td_handle_share;
td_handler td_handle_unshare;

#endif
