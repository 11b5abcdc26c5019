/* Fixtures that run a test between two nodes on shm, over 0@lo, and to a node's own NID. */
#ifndef WEFT_TESTS_API_ROUTES_H
#define WEFT_TESTS_API_ROUTES_H

#include "rig.h"

/* The cmocka state of such a test. For 0@lo and the own NID, `from` and `to` are the same node. */
struct route {
	struct node *from;
	struct node *to;
	struct weft_process target;
};

/* The cmocka setup functions of the three cases. */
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
