/* Running an engine on a simulated fabric and clock. All fields are zero in a real engine. */
#ifndef WEFT_WORKER_ENVIRONMENT_H
#define WEFT_WORKER_ENVIRONMENT_H

#include "pmd/qp.h"

struct inet_interface;

struct environment {
	const uint64_t *simulated_ns;
	const struct qp_driver *driver; /* replaces the shm and RDMA drivers */
	void *fabric;
	void (*pass_time)(void *fabric); /* called wherever a real engine would sleep */
	/* Replaces inet_find_interface(). If it is NULL, every interface is up. */
	int (*find_interface)(struct in6_addr ip, struct inet_interface *found);
	uint64_t seed; /* seeds everything that the engine picks at random */
	/* The range of link protocol versions to offer. Zero keeps the real limit. */
	uint16_t oldest_version;
	uint16_t newest_version;
};

/* Like weft_engine_create(), but without EAL and without threads. The default is one worker. */
int engine_create_simulated(const struct weft_engine_opts *given,
                            const struct environment *environment, struct weft_engine **engine,
                            struct weft_error *error);

#endif
