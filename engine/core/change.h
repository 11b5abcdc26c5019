/*
 * Changing a running engine. All that can fail happens in one call on the control thread, before
 * any worker hears of it. The workers then follow in stages, and none begins a stage before all
 * have ended the last. One change is under way at a time.
 */
#ifndef WEFT_CORE_CHANGE_H
#define WEFT_CORE_CHANGE_H

#include "base/reactor.h"
#include "engine/core/topology.h"

#define CHANGE_GRACE_MS 5000U /* for what is in flight on a deleted interface */

enum change_stage {
	CHANGE_NONE,
	CHANGE_ADOPT,    /* take the topology: no new operation uses what has been deleted */
	CHANGE_PART,     /* accept on new interfaces; drain, close and let go of deleted ones */
	CHANGE_ANNOUNCE, /* push the NIDs to the peers */
};

/* The control thread's. Workers read it while they are awaited. */
struct change {
	_Atomic enum change_stage stage;
	uint64_t awaited; /* workers */
	struct topology topology;
	struct news *news; /* of configured peers, which worker 0 sends round */
	uint32_t news_count;
};

/* A worker's part in it. */
struct follower {
	struct thread_msg msg;
	struct timer timer;
	uint64_t grace_end_ns;
	uint64_t traffic; /* on connections that must go */
	uint64_t quiet_since_ns;
	uint32_t news_out;
	uint32_t shm_sequence; /* since which pings name the present shm NID */
	bool has_other_nids;   /* by this change */
	bool had_other_nids;   /* at any time, which peers may remember */
	bool renamed; /* by this change: what peers send to the former primary NID is lost */
};

/* change.c, on the control thread */
int change_apply(struct weft_engine *engine, const struct weft_change *change,
                 struct weft_error *error);
/* Zero if another change can begin. */
int change_check_ready(const struct weft_engine *engine, struct weft_error *error);
/* After that: make @p topology the engine's. Its new interfaces are open. */
void change_begin(struct weft_engine *engine, const struct topology *topology);
msg_fn change_on_followed;
/* While the engine is being made: give the workers their first topology and peers. */
int change_set_up(struct weft_engine *engine, struct weft_error *error);

/* follow.c, on a worker */
msg_fn follow_change;
/* Before the worker runs. */
void follow_first_topology(struct weft_worker *worker);

#endif
