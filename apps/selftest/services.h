/* ping and brw as a server. Neither needs a session. */
#ifndef APPS_SELFTEST_SERVICES_H
#define APPS_SELFTEST_SERVICES_H

#include "selftest/responder.h"

/** For the test portal. It takes no argument. */
extern const struct st_service_ops st_test_services;

#endif
