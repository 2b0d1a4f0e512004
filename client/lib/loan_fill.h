// Copying a send's data into a lent file, on the client's threads.
#ifndef TD_CLIENT_LOAN_FILL_H
#define TD_CLIENT_LOAN_FILL_H

#include "client/lib/loan.h"

// It runs under the clock that is running, and cancels the loan if it fails.
TD_MUST_USE td_code td_file_loan_fill(td_client *client, td_file_loan *loan, const td_send *send,
                                      td_error *error);

#endif
