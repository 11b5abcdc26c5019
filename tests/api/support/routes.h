/* Run one test over shared memory, over 0@lo, and to the node's own NID. */
#ifndef WEFT_TESTS_API_ROUTES_H
#define WEFT_TESTS_API_ROUTES_H

#include "rig.h"

/* The test's state. On the two local routes, `from` is `to`. */
struct route {
	struct node *from;
	struct node *to;
	struct weft_process target;
};

int route_over_shm(void **state);
int route_over_lo(void **state);
int route_to_self(void **state);

#define ON_ROUTE(name, route, suffix)                                                              \
	((struct CMUnitTest){#name suffix, name, route, rig_teardown, NULL})
#define SHM_TEST(name) ON_ROUTE(name, route_over_shm, "")
#define ROUTE_TESTS(name)                                                                          \
	ON_ROUTE(name, route_over_shm, "/shm"), ON_ROUTE(name, route_over_lo, "/lo"),              \
		ON_ROUTE(name, route_to_self, "/self")

#endif
