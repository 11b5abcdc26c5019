#include "engine/peer/home.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/net/incarnation.h"
#include "engine/peer/peer.h"
#include "engine/peer/privilege.h"
#include "engine/peer/state.h"

/* A side that keeps winning the race without connecting may never get through. */
#define RACES_BEFORE_GIVING_WAY 20U
#define MAX_IDLE_HOME_NIS       4096U

struct home_ni {
	struct process_node node;
	struct list records;
	struct list of_idle;
	uint64_t incarnation;        /* zero until it has connected */
	uint64_t connected_ns;       /* when that was last confirmed */
	struct up_period *up_period; /* while any connection is open */
	uint32_t open;
	uint32_t races;
	uint32_t privileged; /* connections that keep its name reserved */
	uint64_t privileged_start;
	struct reservation_update *release; /* made ahead, so that releasing cannot fail */
};

struct conn_record *conn_record_new(struct weft_worker *worker, struct weft_process id)
{
	struct conn_record *record = malloc(sizeof(*record));

	if (!record)
		return NULL;
	*record = (struct conn_record){.engine = worker->engine, .id = id, .worker = worker->index};
	list_init(&record->of_home_ni);
	worker->engine->cross_thread_work++;
	return record;
}

void conn_record_free(struct conn_record *record)
{
	if (record)
		record->engine->cross_thread_work--;
	free(record);
}

uint32_t home_worker(const struct weft_engine *engine, struct weft_process id)
{
	return (uint32_t)(id.nid.value * HASH_MULTIPLIER >> 32) % engine->worker_count;
}

static struct home_ni *find(struct weft_worker *home, struct weft_process id)
{
	struct process_node *node = process_find(&home->peers->home_nis, id);

	return node ? CONTAINER_OF(node, struct home_ni, node) : NULL;
}

static void recall(struct weft_worker *home, struct home_ni *home_ni)
{
	home->peers->idle_home_ni_count -= list_linked(&home_ni->of_idle);
	list_remove(&home_ni->of_idle);
}

static void forget(struct weft_worker *home, struct home_ni *home_ni)
{
	recall(home, home_ni);
	process_remove(&home->peers->home_nis, &home_ni->node);
	free(home_ni->release);
	free(home_ni);
}

static bool join(struct weft_worker *home, struct conn_record *record)
{
	struct home_ni *home_ni = find(home, record->id);

	if (!home_ni) {
		home_ni = malloc(sizeof(*home_ni));
		if (!home_ni)
			return false;
		*home_ni = (struct home_ni){.node.id = record->id};
		list_init(&home_ni->records);
		list_init(&home_ni->of_idle);
		process_insert(&home->peers->home_nis, &home_ni->node);
	}
	recall(home, home_ni);
	record->home_ni = home_ni;
	record->known_at_start = home_ni->incarnation;
	list_append(&home_ni->records, &record->of_home_ni);
	return true;
}

/*
 * Reserve the peer's name on every worker, and then have @p deliver run on the ticket's, unless
 * it is NULL. False if there is no memory.
 */
static bool reserve(struct weft_worker *home, struct conn_record *record, uint64_t incarnation,
                    msg_fn *deliver)
{
	struct home_ni *home_ni = record->home_ni;
	struct reservation_update *update = malloc(sizeof(*update));

	if (!home_ni->release)
		home_ni->release = malloc(sizeof(*home_ni->release));
	if (!update || !home_ni->release) {
		free(update);
		return false;
	}
	record->reserves = true;
	home_ni->privileged++;
	home_ni->privileged_start = incarnation_start(record->id, incarnation);
	*update = (struct reservation_update){.id = record->id,
	                                      .start = home_ni->privileged_start,
	                                      .connected = true,
	                                      .then = deliver ? &record->first_msg : NULL,
	                                      .then_deliver = deliver,
	                                      .then_worker = record->worker};
	privilege_publish(home, update);
	return true;
}

/* A listener may start again without privilege. No other process has an initiator's PID. */
static void release(struct weft_worker *home, struct home_ni *home_ni)
{
	*home_ni->release = (struct reservation_update){
		.id = home_ni->node.id, .lingers = home_ni->node.id.pid & WEFT_PID_INITIATOR};
	privilege_publish(home, home_ni->release);
	home_ni->release = NULL;
}

/* The other workers refuse such a connection too, but only once the reservation has reached them.
 */
static bool is_impostor(const struct conn_record *record)
{
	const struct home_ni *home_ni = record->home_ni;

	return home_ni->privileged && !record->privileged &&
	       (record->request ||
	        incarnation_start(record->id, record->incarnation) != home_ni->privileged_start);
}

static void leave(struct weft_worker *home, struct conn_record *record)
{
	struct home_ni *home_ni = record->home_ni;

	if (record->reserves && --home_ni->privileged == 0)
		release(home, home_ni);
	list_remove(&record->of_home_ni);
	conn_record_free(record);
	if (!home_ni || !list_empty(&home_ni->records))
		return;
	/* An initiator that starts again is another process, so only a listener can restart. */
	if (!home_ni->incarnation || (home_ni->node.id.pid & WEFT_PID_INITIATOR)) {
		forget(home, home_ni);
		return;
	}
	list_append(&home->peers->idle_home_nis, &home_ni->of_idle);
	if (++home->peers->idle_home_ni_count > MAX_IDLE_HOME_NIS)
		forget(home, LIST_FIRST_OF(&home->peers->idle_home_nis, struct home_ni, of_idle));
}

static void go_down(struct weft_worker *home, struct home_ni *home_ni, int status)
{
	peer_state_ni_down(home, home_ni->up_period, status);
	home_ni->up_period = NULL;
}

static void go_up(struct weft_worker *home, struct home_ni *home_ni, uint64_t restarted_after_ns)
{
	const struct weft_process id = home_ni->node.id;

	home_ni->up_period = peer_state_ni_up(
		home, (struct ni_up_report){
			      .primary = peer_primary(home, id, home_ni->incarnation),
			      .incarnation = home_ni->incarnation,
			      .start = incarnation_start(id, home_ni->incarnation),
			      .has_rails = peer_find_by_link(home, id, home_ni->incarnation),
			      .restarted_after_ns = restarted_after_ns});
}

void home_follow_peer(struct weft_worker *worker, struct weft_process id)
{
	struct home_ni *home_ni = find(worker, id);

	/* A link to a former start is about to close, and gets no name of its own for that. */
	if (!home_ni || !home_ni->up_period ||
	    (peer_nid_find(worker, id) && !peer_find_by_link(worker, id, home_ni->incarnation)) ||
	    process_equal(home_ni->up_period->seen.primary,
	                  peer_primary(worker, id, home_ni->incarnation)))
		return;
	go_down(worker, home_ni, -EREMCHG);
	go_up(worker, home_ni, 0);
}

static void evict(const struct weft_worker *home, struct conn_record *record)
{
	record->evicted = true;
	worker_signal(home, record->worker, SIGNAL_EVICT);
}

/* The peer's connections are to a process that is gone. */
static void take_down(struct weft_worker *home, struct home_ni *home_ni)
{
	list_for_each (node, &home_ni->records) {
		struct conn_record *record = CONTAINER_OF(node, struct conn_record, of_home_ni);

		if (record->open)
			evict(home, record);
		record->open = false;
	}
	home_ni->open = 0;
	go_down(home, home_ni, -ECONNRESET);
}

static void on_accept(struct thread_msg *msg, struct reactor *here)
{
	struct conn_record *record = CONTAINER_OF(msg, struct conn_record, first_msg);
	struct weft_worker *worker = worker_of(here);
	struct worker_ni *worker_ni = &worker->worker_nis[record->ni_slot];

	conn_accept(worker, worker_ni, record->request, &record->hello, record);
	worker_ni->ni->requests--;
}

static const struct conn_record *find_dialling(const struct home_ni *home_ni)
{
	list_for_each (node, &home_ni->records) {
		const struct conn_record *record =
			CONTAINER_OF(node, struct conn_record, of_home_ni);

		if (!record->request && !record->open && !record->evicted)
			return record;
	}
	return NULL;
}

/* The first connection of the TCP link that this one is a further lane of. */
static const struct conn_record *find_first_lane(const struct conn_record *lane)
{
	list_for_each (node, &lane->home_ni->records) {
		const struct conn_record *record =
			CONTAINER_OF(node, struct conn_record, of_home_ni);

		if (record != lane && record->request && lane->hello.bundle &&
		    record->hello.bundle == lane->hello.bundle &&
		    record->ni_slot == lane->ni_slot &&
		    record->hello.incarnation == lane->hello.incarnation &&
		    record->privileged == lane->privileged)
			return record;
	}
	return NULL;
}

static enum link_reject judge(struct weft_worker *home, struct conn_record *record)
{
	struct home_ni *home_ni = record->home_ni;
	const struct conn_record *dialling = find_dialling(home_ni);
	const struct conn_record *first_lane = find_first_lane(record);
	const bool weft = hello_is_from_weft(&record->hello);
	const bool tcp = record->hello.encoding == ENCODING_SOCK;

	if (is_impostor(record))
		return REJECT_RESERVED;
	if (home_ni->open && record->hello.incarnation != home_ni->incarnation) {
		take_down(home, home_ni);
		/* An unprivileged process could take the name again before each new attempt. */
		if (!record->privileged || home_ni->privileged)
			return REJECT_STALE;
	}
	if (first_lane) {
		record->worker = first_lane->worker;
		return LINK_ACCEPTED;
	}
	/* On o2ib, kernels of different ages break the tie differently, so both connections stand.
	 */
	if (dialling && (weft || tcp) && record->id.nid.value < record->hello.target.value &&
	    home_ni->races++ < RACES_BEFORE_GIVING_WAY)
		return REJECT_RACE;
	home_ni->races = 0;
	if (tcp && !weft)
		record->worker = home->index;
	else if (dialling) /* that worker has a use for the connection */
		record->worker = dialling->worker;
	else
		record->worker =
			(home->index + home->peers->next_acceptor++) % home->engine->worker_count;
	return LINK_ACCEPTED;
}

static void on_request(struct thread_msg *msg, struct reactor *here)
{
	struct conn_record *record = CONTAINER_OF(msg, struct conn_record, first_msg);
	struct weft_worker *home = worker_of(here);
	enum link_reject reason = join(home, record) ? judge(home, record) : REJECT_NO_RESOURCES;

	if (!reason && record->privileged &&
	    !reserve(home, record, record->hello.incarnation, on_accept))
		reason = REJECT_NO_RESOURCES;
	if (reason) {
		conn_reject(home, &home->worker_nis[record->ni_slot], record->request,
		            &record->hello, reason);
		home->worker_nis[record->ni_slot].ni->requests--;
		leave(home, record);
	} else if (!record->privileged) {
		reactor_send(here, record->worker, msg, on_accept);
	}
}

static void on_dialling(struct thread_msg *msg, struct reactor *here)
{
	struct conn_record *record = CONTAINER_OF(msg, struct conn_record, first_msg);

	if (!join(worker_of(here), record))
		evict(worker_of(here), record);
}

/*
 * Whether a later incarnation has connected since this connection was begun. A lower number alone
 * does not prove that, because the peer's clock can be set back.
 */
static bool overtaken(const struct conn_record *record)
{
	const uint64_t present = record->home_ni->incarnation;

	return record->known_at_start != present && record->incarnation < present;
}

static void on_open(struct thread_msg *msg, struct reactor *here)
{
	struct conn_record *record = CONTAINER_OF(msg, struct conn_record, open_msg);
	struct weft_worker *home = worker_of(here);
	struct home_ni *home_ni = record->home_ni;
	const bool stale = !home_ni || overtaken(record) || is_impostor(record);
	const bool restarted =
		!stale && home_ni->incarnation && home_ni->incarnation != record->incarnation;

	if (restarted && home_ni->open) {
		reactor_repeat(here, msg);
		take_down(home, home_ni);
		return;
	}
	home->queued_events -= record->worker == home->index;
	if (stale || (record->privileged && !record->reserves &&
	              !reserve(home, record, record->incarnation, NULL))) {
		evict(home, record);
		return;
	}
	home_ni->incarnation = record->incarnation;
	record->open = true;
	if (home_ni->open++ == 0)
		go_up(home, home_ni, restarted ? MAX_OF(home_ni->connected_ns, 1U) : 0);
	home_ni->connected_ns = here->now_ns;
}

static void on_closed(struct thread_msg *msg, struct reactor *here)
{
	struct conn_record *record = CONTAINER_OF(msg, struct conn_record, closed_msg);

	if (record->open && --record->home_ni->open == 0)
		go_down(worker_of(here), record->home_ni, record->status);
	leave(worker_of(here), record);
}

static void msg_home(struct weft_worker *worker, const struct conn_record *record,
                     struct thread_msg *msg, msg_fn *deliver)
{
	reactor_send(&worker->reactor, home_worker(worker->engine, record->id), msg, deliver);
}

void home_report_request(struct weft_worker *worker, struct conn_record *record)
{
	msg_home(worker, record, &record->first_msg, on_request);
}

void home_report_dialling(struct weft_worker *worker, struct conn_record *record)
{
	msg_home(worker, record, &record->first_msg, on_dialling);
}

void home_report_open(struct weft_worker *worker, struct conn_record *record, uint64_t incarnation,
                      bool privileged)
{
	record->incarnation = incarnation;
	/* The home worker may be reading an accepted one's. */
	if (!record->request)
		record->privileged = privileged;
	worker->queued_events += home_worker(worker->engine, record->id) == worker->index;
	msg_home(worker, record, &record->open_msg, on_open);
}

void home_report_closed(struct weft_worker *worker, struct conn_record *record, int status)
{
	record->status = status;
	msg_home(worker, record, &record->closed_msg, on_closed);
}

int home_find_connected_worker(struct weft_worker *home, struct weft_process id)
{
	const struct home_ni *home_ni = find(home, id);
	int found = -1;

	if (!home_ni)
		return -1;
	/* The report that a connection has opened may still be on its way. */
	list_for_each (node, &home_ni->records) {
		const struct conn_record *record =
			CONTAINER_OF(node, struct conn_record, of_home_ni);

		if (record->open)
			return (int)record->worker;
		if (!record->evicted)
			found = (int)record->worker;
	}
	return found;
}

void home_nis_free(struct weft_worker *worker)
{
	list_for_each (node, &worker->peers->home_nis.all)
		forget(worker, CONTAINER_OF(node, struct home_ni, node.all));
}
