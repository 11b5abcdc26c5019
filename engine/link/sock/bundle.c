/* A TCP link's life: its lanes open together, and the end of one is the end of all. */
#include <errno.h>
#include <stdlib.h>

#include "engine/link/sock/state.h"

/* A bound dial is given up after this long, or after this many of the five ticks of a timeout. */
#define BOUND_DIAL_MS    1000U
#define BOUND_DIAL_TICKS 3U

void sock_fini(struct link *link)
{
	struct bundle *bundle = link->bundle;

	for (uint32_t i = 0; bundle && i < bundle->lane_count; i++) {
		free(bundle->lanes[i]->orphan);
		free(bundle->lanes[i]);
	}
	if (bundle) {
		list_remove(&bundle->spool_wait);
		free(bundle->spare);
	}
	free(bundle);
	slab_fini(&link->arrivals);
	slab_fini(&link->payloads);
}

static bool init(struct link *link, const struct link_config *config, const struct link_hello *ours)
{
	struct bundle *bundle = malloc(sizeof(*bundle));

	/* With no credit and no room to send, the short ways decline. No GET is ever direct. */
	*link = (struct link){.driver = &sock_driver,
	                      .worker = config->worker,
	                      .bundle = bundle,
	                      .short_length = UINT32_MAX,
	                      .paused = config->paused,
	                      .timeout_ms = config->timeout_ms,
	                      .most_held = config->most_held,
	                      .terms = ours->terms,
	                      .ours = *ours};
	link->ours.timeout_ms = config->timeout_ms;
	list_init(&link->answers);
	list_init(&link->requests);
	list_init(&link->live);
	timer_init(&link->tick, NULL);
	if (!bundle)
		return false;
	*bundle = (struct bundle){.link = link,
	                          .port = CONTAINER_OF(config->cq, struct sock_port, base),
	                          .arrival_size = config->arrival_size};
	list_init(&bundle->changed);
	list_init(&bundle->unspooled);
	list_init(&bundle->spool_wait);
	link->qp = &bundle->qp;
	return !slab_init(&link->arrivals, ARRIVALS_AT_HAND, config->arrival_size) &&
	       !slab_init(&link->payloads, HELD_PAYLOADS, EAGER_BYTES);
}

static void note_change(struct bundle *bundle)
{
	list_enlist(&bundle->port->changed, &bundle->changed);
}

static void dial_first_lane(struct bundle *bundle)
{
	const int status = lane_dial(bundle, LANE_CONTROL);

	if (status)
		bundle_end(bundle, status);
}

/*
 * With ARP flux the peer may send its answer to another interface, where a bound socket does not
 * hear it. An unbound one does, so the peer stays reachable until the host is set up.
 */
void bundle_check_binding(struct bundle *bundle)
{
	const struct link *link = bundle->link;
	const struct inet_binding binding = bundle->port->device->binding;
	struct inet_interface found;

	if (!bundle->interface || !binding.arp_flux || bundle->lanes[0]->state != LANE_CONNECTING ||
	    (link->silent_ticks < BOUND_DIAL_TICKS &&
	     link->silent_ticks * bundle->tick_ms < BOUND_DIAL_MS) ||
	    inet_find_interface(inet_address_of(link->ours.source.nid), &found) != 0 ||
	    !found.running)
		return;
	lane_close(bundle->lanes[0], true);
	free(bundle->lanes[0]);
	bundle->lane_count = 0;
	bundle->interface = 0;
	dial_first_lane(bundle);
}

int sock_dial(struct link *link, const struct link_config *config, const struct link_hello *request)
{
	if (!init(link, config, request)) {
		sock_fini(link);
		return -ENOMEM;
	}
	link->state = LINK_DIALLING;
	link->ours.bundle = ++link->bundle->port->device->bundles;
	link->bundle->interface = inet_binding_interface(link->bundle->port->device->binding,
	                                                 inet_address_of(request->source.nid),
	                                                 inet_address_of(request->target));
	bundle_start_ticking(link->bundle);
	dial_first_lane(link->bundle);
	return 0;
}

int sock_accept(struct link *link, const struct link_config *config, struct qp_request *request,
                const struct link_hello *theirs, const struct link_hello *ours)
{
	const bool privileged = request->privileged;

	/* It could not join its link. In another, it would take that one's keepalives with it. */
	if (theirs->bundle && theirs->lane != LANE_CONTROL)
		return -ENOMEM;
	if (!init(link, config, ours) || !lane_accept(link->bundle, request, theirs)) {
		sock_fini(link);
		return -ENOMEM;
	}
	link->state = LINK_ACCEPTING;
	link->theirs = *theirs;
	link->bundle->privileges = (struct qp_privileges){
		.ours = inet_port_is_privileged(link->bundle->port->device->settings.port),
		.theirs = privileged};
	note_change(link->bundle);
	return 0;
}

/* Messages have the privilege of their link, which a further lane must neither gain nor lose. */
static bool may_join(const struct link *link, const struct qp_request *request)
{
	/* Whoever was dialled on a high port may still dial from a low one. */
	return request->privileged == link->bundle->privileges.theirs ||
	       (request->privileged && link->ours.type == HELLO_REQUEST);
}

bool sock_join(struct link *link, struct qp_request *request, const struct link_hello *theirs)
{
	/* A kernel has one set of connections to a peer, whoever dialled them. */
	return link->bundle && link->state <= LINK_OPEN && !link->bundle->ending &&
	       may_join(link, request) && link->theirs.incarnation == theirs->incarnation &&
	       link->theirs.terms.version == theirs->terms.version &&
	       link->theirs.bundle == theirs->bundle && lane_accept(link->bundle, request, theirs);
}

struct lane *bundle_find_lane(const struct bundle *bundle, enum lane_type type)
{
	for (uint32_t i = 0; i < bundle->lane_count; i++)
		if (bundle->lanes[i]->type == type && bundle->lanes[i]->state == LANE_OPEN)
			return bundle->lanes[i];
	return NULL;
}

static void open_link(struct bundle *bundle)
{
	struct link *link = bundle->link;

	link->codec.lnet = lnet_ends_of(&link->ours, &link->theirs);
	link->state = LINK_OPEN;
	bundle_start_ticking(bundle);
	/* Frames may have come in with a hello. */
	for (uint32_t i = 0; i < bundle->lane_count; i++)
		bundle->stalled = bundle->lanes[i]->stalled = true;
	bundle_resume(bundle);
	link_on_open(link);
}

static bool any_lane(const struct bundle *bundle, enum lane_state least, enum lane_state most)
{
	for (uint32_t i = 0; i < bundle->lane_count; i++)
		if (bundle->lanes[i]->state >= least && bundle->lanes[i]->state <= most)
			return true;
	return false;
}

/* A socket's errno as the API words it. */
static int status_of(const struct bundle *bundle, int failure)
{
	struct reactor *reactor = bundle->port->reactor;

	switch (-failure) {
	case EMFILE:
	case ENFILE:
	case ENOMEM:
	case ENOBUFS:
	case EADDRINUSE:
		REACTOR_LOG(reactor, WEFT_LOG_WARNING,
		            "no room for a TCP connection: %s; raise ulimit -n, or use fewer",
		            strerror(-failure));
		return -ENOBUFS;
	case EACCES:
		REACTOR_LOG(reactor, WEFT_LOG_WARNING,
		            "cannot dial from a privileged port; run as root or with "
		            "CAP_NET_BIND_SERVICE");
		return -ENETDOWN;
	case ECONNRESET:
	case EPIPE:
		return -ECONNRESET;
	case ETIMEDOUT:
		return -EHOSTDOWN;
	default:
		return bundle->link->state == LINK_OPEN ? -EHOSTDOWN : -EHOSTUNREACH;
	}
}

void bundle_end(struct bundle *bundle, int failure)
{
	if (bundle->ending || bundle->link->state > LINK_OPEN)
		return;
	bundle->ending = status_of(bundle, failure);
	/* What the peer sent before it left may still be on its way, or unread, on other lanes. */
	if (bundle->link->state == LINK_OPEN && bundle->ending == -ECONNRESET) {
		bundle_start_ticking(bundle);
		bundle_resume(bundle);
	} else {
		note_change(bundle);
	}
}

void bundle_lane_ended(struct lane *lane, int failure)
{
	struct bundle *bundle = lane->bundle;

	lane_close(lane, true);
	bundle_end(bundle, failure);
	if (!any_lane(bundle, LANE_OPEN, LANE_OPEN))
		link_close(bundle->link, bundle->ending);
}

/* A kernel takes each connection from a high port for a process of its own. */
static void dial_bulk_lanes(struct bundle *bundle)
{
	if (!hello_is_from_weft(&bundle->link->theirs) && !bundle->privileges.ours)
		return;
	(void)lane_dial(bundle, LANE_BULK_IN);
	(void)lane_dial(bundle, LANE_BULK_OUT);
}

/* A listener that will not have this side says nothing: it hangs up. */
static void take_first_answer(struct lane *lane, const struct link_hello *answer, int status)
{
	struct bundle *bundle = lane->bundle;
	struct link *link = bundle->link;

	if (status == -EPROTO) {
		link_violation(link, "it answered as another node, or for another connection");
	} else if (status && lane->state == LANE_CONNECTING && status != -ECONNRESET) {
		link->host_refused = status == -ECONNREFUSED;
		link_close(link, status_of(bundle, status));
	} else if (status) {
		link->theirs = (struct link_hello){
			.type = HELLO_REJECT,
			.reason = bundle->privileges.ours ? REJECT_HUNG_UP : REJECT_HIGH_PORT};
		link_close(link, -ECONNREFUSED);
	} else {
		link->theirs = *answer;
		/* No lane that the peer dials belongs to this link, unless it is a kernel's. */
		link->theirs.bundle = 0;
		if (answer->type == HELLO_REJECT)
			link_close(link, -ECONNREFUSED);
		else
			dial_bulk_lanes(bundle);
	}
}

/* A refusal in another protocol names no incarnation. */
static bool is_from_a_successor(const struct link *link, const struct link_hello *answer)
{
	return answer && answer->incarnation && answer->incarnation != link->theirs.incarnation;
}

void bundle_lane_greeted(struct lane *lane, const struct link_hello *answer, int status)
{
	struct bundle *bundle = lane->bundle;
	struct link *link = bundle->link;

	link->heard = true;
	if (lane == bundle->lanes[0])
		take_first_answer(lane, answer, status);
	else if (is_from_a_successor(link, answer))
		link_close(link, -ECONNRESET);
	else if (lane->state != LANE_OPEN) /* any frame may go on the lanes that remain */
		lane_close(lane, false);
	if (link->state == LINK_DIALLING && !any_lane(bundle, LANE_CONNECTING, LANE_GREETING))
		open_link(bundle);
}

void bundle_disconnect(struct qp *qp)
{
	struct bundle *bundle = CONTAINER_OF(qp, struct bundle, qp);
	const int failure = bundle->link->failure;

	for (uint32_t i = 0; i < bundle->lane_count; i++)
		lane_close(bundle->lanes[i], failure != -ESHUTDOWN && failure != -EPROTO);
	note_change(bundle);
}

struct qp_privileges bundle_privileges(struct qp *qp)
{
	return CONTAINER_OF(qp, struct bundle, qp)->privileges;
}

static void finish(struct bundle *bundle)
{
	struct link *link = bundle->link;

	link->state = LINK_CLOSED;
	/* Stands in for a held message, so that the link outlives the reports below. */
	bundle->held++;
	for (uint32_t i = 0; i < bundle->lane_count; i++) {
		lane_drop_outgoing(bundle->lanes[i]);
		lane_lose_incoming(bundle->lanes[i]);
	}
	link_fail_transfers(link);
	link_on_closed(link);
	if (--bundle->held == 0)
		link_on_unused(link);
}

void bundle_follow_change(struct bundle *bundle)
{
	struct link *link = bundle->link;

	list_remove(&bundle->changed);
	if (link->state == LINK_CLOSING)
		finish(bundle);
	else if (bundle->ending)
		link_close(link, bundle->ending);
	else
		open_link(bundle);
}

void sock_pause(struct link *link)
{
	struct bundle *bundle = link->bundle;

	if (!link_running(link))
		return;
	bundle_resume(bundle);
	for (uint32_t i = 0; i < bundle->lane_count; i++)
		if (bundle->lanes[i]->state == LANE_OPEN)
			list_enlist(&bundle->port->to_write, &bundle->lanes[i]->to_write);
}

bool sock_idle(const struct link *link)
{
	const struct bundle *bundle = link->bundle;

	if (link->state > LINK_OPEN)
		return true;
	for (uint32_t i = 0; i < bundle->lane_count; i++) {
		const struct lane *lane = bundle->lanes[i];

		if (lane->state == LANE_OPEN &&
		    (lane_has_output(lane) || !tcp_is_drained(lane->fd)))
			return false;
	}
	return list_empty(&link->live);
}
