#include "engine/peer/state.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/peer/home.h"

#define MAX_DOWN_STATES 4096U

struct peer_state {
	struct process_node node;
	uint32_t rails;
	bool announced;
	/* the peer has several NIDs, so `incarnation` may be that of another one */
	bool had_rails;
	struct list of_down;
	uint64_t incarnation; /* as last seen; zero once a restart has been reported */
	uint64_t start;
	uint64_t restarted_ns;
};

static struct peer_state *find(struct weft_worker *home, struct weft_process id)
{
	struct process_node *node = process_find(&home->peers->states, id);

	return node ? CONTAINER_OF(node, struct peer_state, node) : NULL;
}

static void remove_from_down(struct weft_worker *home, struct peer_state *state)
{
	home->peers->down_state_count -= list_linked(&state->of_down);
	list_remove(&state->of_down);
}

static void free_state(struct weft_worker *home, struct peer_state *state)
{
	remove_from_down(home, state);
	process_remove(&home->peers->states, &state->node);
	free(state);
}

static struct peer_state *find_or_make(struct weft_worker *home, struct weft_process id)
{
	struct peer_state *state = find(home, id);

	if (state) {
		remove_from_down(home, state);
		return state;
	}
	state = calloc(1, sizeof(*state));
	if (state) {
		state->node.id = id;
		list_init(&state->of_down);
		process_insert(&home->peers->states, &state->node);
	}
	return state;
}

static bool has_restarted(const struct peer_state *state, const struct ni_up_report *seen)
{
	if (!state->incarnation)
		return false;
	if (seen->start || state->start)
		return seen->has_rails || state->had_rails
		               ? seen->start != state->start
		               : seen->incarnation != state->incarnation;
	/*
	 * Each NID of a kernel peer detects the restart separately. Report only the first
	 * detection.
	 */
	return seen->restarted_after_ns && seen->restarted_after_ns >= state->restarted_ns;
}

static void emit(struct weft_worker *home, struct weft_process id, enum weft_event_type type,
                 int status)
{
	worker_emit(home, &(struct weft_event){.type = type, .status = status, .peer = id});
}

/*
 * A thread message may deliver only one event. After a restart it therefore repeats itself, to
 * deliver PEER_DOWN, PEER_RESTARTED and PEER_UP in turn.
 */
static void on_ni_up(struct thread_msg *msg, struct reactor *here)
{
	struct up_period *up_period = CONTAINER_OF(msg, struct up_period, up_msg);
	struct weft_worker *home = worker_of(here);
	struct peer_state *state = find_or_make(home, up_period->seen.primary);

	if (state && has_restarted(state, &up_period->seen)) {
		reactor_repeat(here, msg);
		if (state->announced) {
			state->announced = false;
			emit(home, up_period->seen.primary, WEFT_EVENT_PEER_DOWN, -ECONNRESET);
			return;
		}
		state->incarnation = 0;
		emit(home, up_period->seen.primary, WEFT_EVENT_PEER_RESTARTED, 0);
		return;
	}
	home->queued_events -= up_period->holds_events;
	if (!state)
		return;
	up_period->counted = true;
	state->rails++;
	state->incarnation = up_period->seen.incarnation;
	state->start = up_period->seen.start;
	state->had_rails = up_period->seen.has_rails;
	if (!state->announced) {
		/* If another NID detects the same restart later, it must not be reported again. */
		state->restarted_ns = up_period->since_ns;
		state->announced = true;
		emit(home, up_period->seen.primary, WEFT_EVENT_PEER_UP, 0);
	}
}

/* Keep the state only for a peer that can return: a listener whose primary NID is unchanged. */
static void mark_down(struct weft_worker *home, struct peer_state *state, int status)
{
	if (status == -EREMCHG || (state->node.id.pid & WEFT_PID_INITIATOR)) {
		free_state(home, state);
		return;
	}
	state->announced = false;
	list_append(&home->peers->down_states, &state->of_down);
	if (++home->peers->down_state_count > MAX_DOWN_STATES)
		free_state(home,
		           LIST_FIRST_OF(&home->peers->down_states, struct peer_state, of_down));
}

static void on_ni_down(struct thread_msg *msg, struct reactor *here)
{
	struct up_period *up_period = CONTAINER_OF(msg, struct up_period, down_msg);
	struct weft_worker *home = worker_of(here);
	struct peer_state *state = up_period->counted ? find(home, up_period->seen.primary) : NULL;
	const struct weft_process id = up_period->seen.primary;
	const int status = up_period->status;

	free(up_period);
	if (state && --state->rails == 0) {
		mark_down(home, state, status);
		if ((id.pid & WEFT_PID_INITIATOR) && status != -EREMCHG)
			home->peers->hooks->initiator_left(home, id);
		emit(home, id, WEFT_EVENT_PEER_DOWN, status);
	}
	home->engine->cross_thread_work--;
}

/*
 * If this worker is the home, put the message first in its inbox, so that the event precedes those
 * of the peer's messages.
 */
static void send_to_home(struct weft_worker *worker, const struct up_period *up_period,
                         struct thread_msg *msg, msg_fn *deliver)
{
	const uint32_t home = home_worker(worker->engine, up_period->seen.primary);

	if (home != worker->index) {
		reactor_send(&worker->reactor, home, msg, deliver);
		return;
	}
	msg->deliver = deliver;
	reactor_repeat(&worker->reactor, msg);
}

struct up_period *peer_state_ni_up(struct weft_worker *worker, struct ni_up_report seen)
{
	struct up_period *up_period = malloc(sizeof(*up_period));

	if (!up_period)
		return NULL;
	*up_period = (struct up_period){.seen = seen,
	                                .since_ns = worker->reactor.now_ns,
	                                .holds_events = home_worker(worker->engine, seen.primary) ==
	                                                worker->index};
	worker->engine->cross_thread_work++;
	worker->queued_events += up_period->holds_events;
	send_to_home(worker, up_period, &up_period->up_msg, on_ni_up);
	return up_period;
}

void peer_state_ni_down(struct weft_worker *worker, struct up_period *up_period, int status)
{
	if (!up_period)
		return;
	up_period->status = status;
	send_to_home(worker, up_period, &up_period->down_msg, on_ni_down);
}

void peer_states_free(struct weft_worker *worker)
{
	list_for_each (node, &worker->peers->states.all)
		free_state(worker, CONTAINER_OF(node, struct peer_state, node.all));
}
