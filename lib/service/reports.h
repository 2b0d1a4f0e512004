// The handlers that tell of the daemon itself.
#ifndef TD_SERVICE_REPORTS_H
#define TD_SERVICE_REPORTS_H

#include "service/requests.h"

td_handler td_handle_devices;
td_handler td_handle_status;

#endif
