/* What a neighbour says of its own interfaces, in a push or in the answer to a ping. */
#ifndef WEFT_CORE_PEER_STATUS_H
#define WEFT_CORE_PEER_STATUS_H

#include "engine/core/path.h"
#include "engine/core/ping.h"

/* A push on its way to every worker. */
struct peer_status {
	struct thread_msg msg;
	const struct ping *ping;
	struct weft_process sender;
	uint64_t incarnation; /* as its connection shows it */
	struct weft_worker *origin;
	void (*done)(struct peer_status *status); /* on the origin */
};

/* Have every worker follow the push. `done` may run within the call. */
void peer_status_spread(struct peer_status *status);
/* On this worker alone: @p hop has answered a ping. */
void peer_status_take_answer(struct path *hop, const struct ping *ping);

#endif
