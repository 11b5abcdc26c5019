/* The control plane: creating and destroying an engine, its control thread, and live changes. */
#ifndef WEFT_CONTROL_CONTROL_H
#define WEFT_CONTROL_CONTROL_H

#include <semaphore.h>

#include "base/fork.h"
#include "engine/peer/peer.h"
#include "engine/portals/fault.h"
#include "engine/router/router.h"
#include "engine/send/op.h"

/* The longest time that traffic in flight on a deleted NI gets to finish. */
#define CHANGE_GRACE_MS 5000U

/* Workers apply a change in stages. None begins a stage before all have ended the previous one. */
enum change_stage {
	CHANGE_NONE,
	CHANGE_ADOPT, /* take the new topology, so that no new operation uses what was deleted */
	CHANGE_DRAIN, /* accept connections on new NIs; drain and close those on deleted NIs */
	CHANGE_PUSH,  /* push the new list of NIDs to the peers */
};

/* The change in progress. The control thread writes it only between the stages. */
struct change {
	_Atomic enum change_stage stage;
	uint64_t awaited; /* a bit for each worker that has not ended the stage */
	struct topology topology;
	struct peer_update *updates; /* for configured peers; worker 0 broadcasts them */
	uint32_t update_count;
};

/* One worker's progress through a change. */
struct follower {
	struct thread_msg msg;
	struct timer timer;
	uint64_t grace_end_ns;
	uint64_t traffic; /* bytes on the connections that must close, at the last check */
	uint64_t quiet_since_ns;
	uint32_t updates_in_flight;
	bool has_other_nids; /* this change adds or deletes NIDs */
};

struct configured_peers {
	struct weft_peer *peers;
	uint32_t count;
};

/* The control thread's subscription to the kernel's link and address events. */
struct ni_monitor {
	bool is_subscribed;
	bool failure_logged;
	int netlink_fd;
	struct fd_handler netlink_watch;
	struct timer hold_timer;
};

typedef int control_fn(struct weft_engine *engine, void *arg);

/* A function that another thread wants run on the control thread. */
struct control_call {
	pthread_mutex_t turn;
	control_fn *body;
	void *arg;
	int result;
	sem_t done;
};

/* An engine, with the state that only this folder and the services use. */
struct control_plane {
	struct weft_engine engine;
	struct configured_peers configured;
	struct change change;
	struct fault faults[MAX_FAULTS];
	uint32_t last_fault_id;
	struct control_call call;
	struct ni_monitor monitor;
	struct fork_hook fork_hook;
	bool thread_started;
	pthread_t thread;
};

/* A worker, with the state of each layer above it. */
struct worker_layers {
	struct weft_worker worker;
	struct portals portals;
	struct send_state send;
	struct peer_tables peers;
	struct router router;
	struct follower follower;
};

static inline struct control_plane *control_of(const struct weft_engine *engine)
{
	return CONTAINER_OF(engine, struct control_plane, engine);
}

static inline struct follower *follower_of(struct weft_worker *worker)
{
	return &CONTAINER_OF(worker, struct worker_layers, worker)->follower;
}

/* ---- engine.c ---- */

/* Create an engine's workers and NIs. @p opts is @p given, checked and with all defaults. */
int engine_new(const struct weft_engine_opts *given, const struct weft_engine_opts *opts,
               const struct environment *environment, struct weft_engine **created,
               struct weft_error *error);
/* Start the control thread, unless the engine is simulated. */
int engine_start(struct weft_engine *engine, struct weft_error *error);
/* Free an engine that has no work in flight and no control thread. */
void engine_free(struct weft_engine *engine);

/* ---- layers.c ---- */

/* Add a worker to the engine. After a failure it may be there too, for engine_free() to free. */
int worker_create(struct weft_engine *engine, int numa_node, struct weft_error *error);
void worker_free(struct weft_worker *worker);
/* Close a connection and drop the messages that it holds. Repeat this until it has been freed. */
void conn_end(struct conn *conn, int status);

/* ---- thread.c ---- */

int control_start(struct weft_engine *engine, struct weft_error *error);
void control_join(struct weft_engine *engine);
/* Do the control thread's pending work without sleeping. Returns whether there was any. */
bool control_poll(struct weft_engine *engine);
/* From any other thread: run @p body on the control thread, and wait for its result. */
int control_call(struct weft_engine *engine, control_fn *body, void *arg);

/* ---- change.c and fault_rules.c, on the control thread ---- */

/* Check a change and begin it. After an error, the engine is unchanged. */
int change_apply(struct weft_engine *engine, const struct weft_change *change,
                 struct weft_error *error);
/* Returns 0 if a change can begin now, -EBUSY during another, or -ESHUTDOWN. */
int change_check_ready(const struct weft_engine *engine, struct weft_error *error);
/* After change_check_ready(): make @p topology the engine's. Its new NIs must be open. */
void change_begin(struct weft_engine *engine, const struct topology *topology);
/* A worker sends this when it has ended the current stage. */
msg_fn change_on_followed;
/* While the engine is being created: give the workers their first topology and peers. */
int change_set_up(struct weft_engine *engine, struct weft_error *error);
/* Begin a change that adds a fault rule. Returns the rule's id, which is above zero. */
int fault_add(struct weft_engine *engine, const struct fault_rule *rule, struct weft_error *error);
/* Begin a change that deletes one fault rule, or all of them if @p id is FAULT_ANY. */
int fault_delete(struct weft_engine *engine, uint32_t id, struct weft_error *error);

/* ---- topology_edit.c and configured_peers.c ---- */

/* After a failure, both may leave @p topology partly edited. */
int topology_edit_routes(struct topology *topology, const struct weft_change *change,
                         struct weft_error *error);
int topology_remove_nets(struct topology *topology, const struct weft_change *change,
                         struct weft_error *error);
/* Copy the list to @p edited and apply the change. Free `edited->peers` even after an error. */
int configured_peers_edit(const struct configured_peers *configured,
                          const struct weft_change *change, struct configured_peers *edited,
                          struct weft_error *error);
struct weft_peer *configured_peers_find(const struct configured_peers *configured,
                                        struct weft_nid primary);

/* ---- worker_change.c, on a worker ---- */

/* The control thread sends this to begin a stage. */
msg_fn follow_change;
/* Give a new worker the engine's topology, before it is first polled. */
void follow_first_topology(struct weft_worker *worker);

/* ---- ni_open.c ---- */

/* Open the NIs that the options name, or an initiator's, and the loopback. */
int nis_open(struct weft_engine *engine, struct weft_error *error);
/* A random shared-memory NID and PID, for a process that only dials. */
struct weft_process initiator_random_id(const struct weft_engine *engine);
/* The settings for a device that has the NID @p self, from the engine's options. */
struct qp_device_config net_device_config(struct weft_engine *engine, struct weft_process self);
/* Open a device with the driver for its NID. Warnings go to the log of @p here. */
int net_open_device(struct weft_engine *engine, struct reactor *here,
                    const struct qp_device_config *config, struct qp_device **device,
                    struct weft_error *error);
/* Open a listening NI, and add it to @p topology. */
int ni_add(struct weft_engine *engine, struct topology *topology, struct weft_nid nid,
           struct weft_error *error);
void ni_stop_listening(const struct ni *ni);
/* Close the NIs that are not in the engine's topology. No worker may still use them. */
void nis_close_unused(struct weft_engine *engine);

/* ---- ni_control.c ---- */

/* On the control thread: reset the NIs that have `reset_wanted` set. */
void nis_reset(struct weft_engine *engine);
/* Queue WEFT_EVENT_NET_CHANGED for the NI. */
void worker_ni_report_change(struct weft_worker *worker, struct worker_ni *worker_ni);
/* Apply any quiesce, resume, reset or change of status that this worker has not seen yet. */
void worker_follow_nis(struct weft_worker *worker);

/* ---- ni_monitor.c ---- */

/* Why an NI is down, as a phrase for logs and reports. NULL for NI_UP. */
const char *ni_status_cause(enum ni_status status);
/* On the control thread: read the status of every NI again, and log and signal any change. */
void ni_monitor_refresh(struct weft_engine *engine);
void ni_monitor_close(struct weft_engine *engine);

#endif
