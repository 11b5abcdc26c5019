/* A link's life: opening, signs of life from the peer, and closing. */
#include <errno.h>
#include <stdlib.h>

#include "engine/link/internal.h"

/*
 * Silence is counted in ticks and not read off the clock, so a worker that was itself stopped
 * for a while does not blame its peers.
 */
#define TICKS_PER_TIMEOUT 5U
/* A driver whose sends complete at once has flow control of its own, and any NOOP is cheap. */
#define EARLY_HIGH_WATER 32U

void link_update_send_room(struct link *link)
{
	link->send_room = link_running(link) ? link->concurrent_sends -
	                                               (link->sends_posted - link->sends_completed)
	                                     : 0;
}

static void start_tick(struct link *link)
{
	reactor_start_timer(link->worker->reactor, &link->tick,
	                    link->timeout_ms / TICKS_PER_TIMEOUT);
}

/* o2iblnd's handshake agrees on no timeout, and an idle kernel says nothing for 100 s. */
static bool expects_to_hear(const struct link *link)
{
	return link->state != LINK_OPEN ||
	       (!link->paused && !(link->codec.is_o2ib && link_idle(link)));
}

static void tick(struct timer *timer)
{
	struct link *link = CONTAINER_OF(timer, struct link, tick);

	link->unheard_ticks = link->heard ? 0 : link->unheard_ticks + 1;
	link->silent_ticks = link->heard || !expects_to_hear(link) ? 0 : link->silent_ticks + 1;
	if (link->silent_ticks == TICKS_PER_TIMEOUT) {
		link_close(link, -EHOSTDOWN);
		return;
	}
	if (link->state == LINK_OPEN && !link->spoke)
		link_send_keepalive(link);
	else
		link->keepalive_due = false;
	link->heard = false;
	link->spoke = false;
	start_tick(link);
}

static void free_early(struct link *link)
{
	while (link->early) {
		struct link_early *early = link->early;

		link->early = early->next;
		free(early);
	}
}

void link_fini(struct link *link)
{
	if (link->bundle) {
		sock_fini(link);
		return;
	}
	list_remove(&link->scheduled);
	list_remove(&link->starved);
	free_early(link);
	slab_fini(&link->arrivals);
	slab_fini(&link->routed_arrivals);
	slab_fini(&link->cookies);
	slab_fini(&link->payloads);
	slab_fini(&link->fragment_lists);
	free(link->notes);
}

/* The credits bound everything that a peer can make this side keep. */
static bool init(struct link *link, const struct link_config *config, const struct link_hello *ours)
{
	const struct qp_caps *caps = &config->cq->driver->caps;
	const struct codec codec = codec_for(ours);
	const uint32_t depth = ours->terms.depth;
	const uint32_t longest = ours->max_message - codec.header_bytes;

	*link = (struct link){
		.driver = config->cq->driver,
		.worker = config->worker,
		.codec = codec,
		/* Kernels choose by length alone, and expect the same of a peer. */
		.short_length = codec.is_o2ib ? longest : MIN_OF(longest, caps->direct_from - 1),
		.offers = caps->reads && !codec.is_o2ib,
		.paused = config->paused,
		.concurrent_sends = config->concurrent_sends,
		.timeout_ms = config->timeout_ms,
		.most_held = config->most_held,
		.terms = ours->terms,
		.ours = *ours};
	list_init(&link->answers);
	list_init(&link->requests);
	list_init(&link->sinks);
	list_init(&link->moving);
	list_init(&link->live);
	list_init(&link->scheduled);
	list_init(&link->starved);
	timer_init(&link->tick, tick);
	link->notes = reallocarray(NULL, 2 * (size_t)depth, sizeof(*link->notes));
	return link->notes && !slab_init(&link->arrivals, 2 * depth + 1, config->arrival_size) &&
	       !slab_init(&link->cookies, 2 * depth, sizeof(struct link_cookie)) &&
	       !slab_init(&link->payloads, depth, caps->max_message) &&
	       !slab_init(&link->fragment_lists, 2 * depth,
	                  link_most_fragments(link) * sizeof(struct link_fragment));
}

static struct qp_params params_of(struct link *link)
{
	return (struct qp_params){.owner = link,
	                          .receives = link_receives(link->terms.depth),
	                          .windows = link->cookies.capacity,
	                          .private_data = codec_encode_hello(&link->ours)};
}

static int begin(struct link *link, enum link_state state)
{
	if (!link->qp) {
		link_fini(link);
		return -ENOMEM;
	}
	link->state = (uint8_t)state;
	start_tick(link);
	return 0;
}

int link_dial(struct link *link, const struct link_config *config, const struct link_hello *request)
{
	if (request->encoding == ENCODING_SOCK)
		return sock_dial(link, config, request);
	if (init(link, config, request)) {
		const struct qp_params params = params_of(link);

		link->qp = link->driver->control.connect(config->cq, request->target, &params);
	}
	return begin(link, LINK_DIALLING);
}

int link_accept(struct link *link, const struct link_config *config, struct qp_request *request,
                const struct link_hello *theirs, const struct link_hello *ours)
{
	if (ours->encoding == ENCODING_SOCK)
		return sock_accept(link, config, request, theirs, ours);
	if (init(link, config, ours)) {
		struct qp_params params = params_of(link);
		struct link_hello refusal = *ours;

		refusal.type = HELLO_REJECT;
		refusal.reason = REJECT_NO_RESOURCES;
		params.refusal = codec_encode_hello(&refusal);
		link->theirs = *theirs;
		link->qp = link->driver->control.accept(config->cq, request, &params);
	}
	return begin(link, LINK_ACCEPTING);
}

void link_close(struct link *link, int status)
{
	if (link->state > LINK_OPEN)
		return;
	link->state = LINK_CLOSING;
	link->failure = status;
	link->send_room = 0;
	timer_stop(&link->tick);
	link->driver->control.disconnect(link->qp);
	link_on_closing(link);
}

COLD void link_violation(struct link *link, const char *what)
{
	if (link->state > LINK_OPEN)
		return;
	link_on_violation(link, what);
	link_close(link, -EPROTO);
}

void link_pause(struct link *link, bool paused)
{
	link->paused = paused;
	if (link->bundle) {
		sock_pause(link);
		return;
	}
	link_update_send_room(link);
	link_schedule(link);
}

bool link_idle(const struct link *link)
{
	if (link->bundle)
		return sock_idle(link);
	return link->state > LINK_OPEN || (list_empty(&link->live) && !link->note_count &&
	                                   link->sends_posted == link->sends_completed);
}

static void keep_early(struct link *link, const struct qp_event *event)
{
	struct link_early **last = &link->early;
	uint32_t count = 0;

	for (; *last; last = &(*last)->next)
		count++;
	if (count == link_receives(link->terms.depth)) {
		link_violation(link, "it sent without a credit");
		return;
	}
	*last = malloc(sizeof(**last) + event->length);
	if (!*last) {
		link_close(link, -ENOBUFS);
		return;
	}
	**last = (struct link_early){.length = event->length};
	memcpy((*last)->bytes, event->data, event->length);
}

static struct link_credits first_credits(const struct link *link)
{
	const uint32_t depth = link->terms.depth;
	const uint16_t noop_cost = link->codec.is_o2ib && link->terms.version == O2IB_OLD_VERSION;
	/* Half or more, so that at most two NOOPs with credits are ever unread. */
	uint32_t high_water = (depth + 1) / 2;

	if (noop_cost)
		high_water = depth - 1;
	else if (link->driver->caps.sends_complete_at_once)
		high_water = MIN_OF(high_water, EARLY_HIGH_WATER);
	return (struct link_credits){.send = depth - noop_cost,
	                             .reserved = depth,
	                             .peer = depth,
	                             .high_water = high_water,
	                             .noop_cost = noop_cost,
	                             .kept = noop_cost};
}

static void establish(struct link *link, const struct qp_event *event)
{
	if (link->state == LINK_DIALLING) {
		if (!codec_decode_hello(link->ours.encoding, event->data, &link->theirs) ||
		    !hello_check_acceptance(&link->ours, &link->theirs)) {
			link->theirs.type = 0;
			link_violation(link, "it accepted with terms that were not offered");
			return;
		}
		link->terms = link->theirs.terms;
	}
	if (link->codec.is_o2ib)
		o2ib_ends_init(&link->codec.o2ib, &link->ours, &link->theirs, link->terms.version);
	link->codec.lnet = lnet_ends_of(&link->ours, &link->theirs);
	link->credits = first_credits(link);
	link->lowest_credits = link->credits.send;
	if (!link->concurrent_sends)
		link->concurrent_sends = link->terms.depth;
	if (event->length)
		link->timeout_ms = event->length;
	link->state = LINK_OPEN;
	link->silent_ticks = 0;
	link_update_send_room(link);
	start_tick(link);
	link_on_open(link);
	for (struct link_early *early = link->early; early && link->state == LINK_OPEN;
	     early = early->next)
		link_read(link, early->bytes, early->length);
	free_early(link);
}

static void drained(struct link *link)
{
	link->driver->control.destroy(link->qp);
	link->qp = NULL;
	link->state = LINK_CLOSED;
	/* Stands in for a held message, so that the link outlives the reports below. */
	link->arrivals.in_use++;
	link_fail_transfers(link);
	link_on_closed(link);
	link->arrivals.in_use--;
	if (!link_held(link))
		link_on_unused(link);
}

NOINLINE void link_handle_state(struct link *link, const struct qp_event *event)
{
	if (link->state > LINK_OPEN) {
		if (event->type == QP_DRAINED)
			drained(link);
		return;
	}
	switch (event->type) {
	case QP_RECEIVED:
		keep_early(link, event);
		break;
	case QP_SENT:
		link->sends_completed += event->length;
		link_update_send_room(link);
		link_schedule(link);
		break;
	case QP_WRITABLE:
		link_schedule(link);
		break;
	case QP_ESTABLISHED:
		establish(link, event);
		break;
	case QP_REJECTED:
		if (!codec_decode_hello(link->ours.encoding, event->data, &link->theirs) ||
		    link->theirs.type != HELLO_REJECT)
			link->theirs =
				(struct link_hello){.type = HELLO_REJECT, .reason = REJECT_FATAL};
		link_close(link, -ECONNREFUSED);
		break;
	case QP_DISCONNECTED:
		if (event->status == -EPROTO)
			link_violation(link, "it corrupted the connection");
		link_close(link, event->status);
		break;
	default:
		xfer_handle(event);
	}
}
