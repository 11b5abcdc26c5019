/* An engine on a fabric and a clock of the caller's, for simulation. */
#ifndef WEFT_WORKER_ENVIRONMENT_H
#define WEFT_WORKER_ENVIRONMENT_H

#include "pmd/qp.h"

struct inet_interface;

struct environment {
	const uint64_t *simulated_ns;
	const struct qp_driver *driver; /* stands in for the shared-memory driver */
	void *fabric;
	void (*pass_time)(void *fabric); /* called wherever the engine would wait */
	/* Stands in for inet_find_interface(). Without it, every interface is up. */
	int (*find_interface)(uint32_t address, struct inet_interface *found);
	uint64_t seed; /* for all that the engine picks at random */
	/* The link versions to speak, in place of the real ones; zero keeps those. */
	uint16_t oldest_version;
	uint16_t newest_version;
};

/* As weft_engine_create(), but with no EAL and no thread: the default is one worker. */
int engine_create_simulated(const struct weft_engine_opts *given,
                            const struct environment *environment, struct weft_engine **engine,
                            struct weft_error *error);

/* Do what the control thread would have done by now. */
void engine_poll_control(struct weft_engine *engine);

#endif
