#include "engine/core/identity.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/core/arrival.h"
#include "engine/core/discover.h"
#include "engine/core/gateway.h"
#include "engine/core/incarnation.h"
#include "engine/core/path.h"
#include "engine/core/peer.h"
#include "engine/core/privilege.h"
#include "pmd/inet/inet.h"

#define MAX_IDENTITIES 65536U
/* How long a push waits for its primary NID to confirm it, and how often it looks. */
#define CONFIRM_WAIT_MS 1000U
#define CONFIRM_LOOK_MS 1U

static struct alias *find_alias(struct weft_worker *worker, struct weft_process id)
{
	struct process_node *node =
		worker->identity_count ? process_find(&worker->aliases, id) : NULL;

	return node ? CONTAINER_OF(node, struct alias, node) : NULL;
}

struct identity *identity_find(struct weft_worker *worker, struct weft_process id)
{
	const struct alias *alias = find_alias(worker, id);

	return alias && alias != &alias->identity->shm ? alias->identity : NULL;
}

const struct identity *identity_find_trusted(struct weft_worker *worker, struct weft_process id)
{
	const struct alias *alias = find_alias(worker, id);

	return alias && (alias->identity->privileged || alias->identity->configured)
	               ? alias->identity
	               : NULL;
}

const struct identity *identity_find_vouching(struct weft_worker *worker, struct weft_process id,
                                              uint64_t incarnation)
{
	const struct alias *alias = find_alias(worker, id);
	const struct identity *identity = alias ? alias->identity : NULL;

	if (!identity || !incarnation || (identity->configured && alias != &identity->shm))
		return identity;
	/* Met through a router, it has shown no start. It has then named no shm NID either. */
	return !identity->start || identity->start == incarnation_start(id, incarnation) ? identity
	                                                                                 : NULL;
}

bool identity_vouches(struct weft_worker *worker, struct weft_process id, uint64_t incarnation)
{
	return identity_find_vouching(worker, id, incarnation);
}

bool identity_lists(struct weft_worker *worker, struct weft_process id)
{
	return find_alias(worker, id);
}

struct weft_process identity_primary(struct weft_worker *worker, struct weft_process id,
                                     uint64_t incarnation)
{
	const struct identity *identity = identity_find_vouching(worker, id, incarnation);

	return identity ? identity_name(identity) : id;
}

/* A zero PID is any. */
static bool goes_by(const struct alias *alias, struct weft_process id)
{
	return alias->identity && alias->node.id.nid.value == id.nid.value &&
	       (!id.pid || alias->node.id.pid == id.pid);
}

bool identity_includes(const struct identity *identity, struct weft_process id)
{
	if (!identity)
		return false;
	for (uint32_t i = 0; i < identity->count; i++)
		if (goes_by(&identity->rails[i], id))
			return true;
	return goes_by(&identity->shm, id);
}

COLD bool match_source_is_alias(const struct entry *entry, struct weft_process source)
{
	return identity_includes(identity_find(entry->worker, source), entry->source);
}

/* Whatever this worker has under that name now belongs to another peer, or to none. */
static void follow(struct weft_worker *worker, struct weft_process id)
{
	if (!id.nid.value)
		return;
	path_follow_identity(worker, id);
	peer_follow_identity(worker, id);
}

static void follow_all(struct weft_worker *worker, const struct identity *identity)
{
	for (uint32_t i = 0; i < identity->count; i++)
		follow(worker, identity->rails[i].node.id);
	follow(worker, identity->shm.node.id);
}

static void remove_alias(struct weft_worker *worker, struct alias *alias)
{
	if (alias->identity)
		process_remove(&worker->aliases, &alias->node);
	alias->identity = NULL;
}

static void retire(struct weft_worker *worker, struct identity *identity, struct list *retired)
{
	for (uint32_t i = 0; i < identity->count; i++)
		remove_alias(worker, &identity->rails[i]);
	remove_alias(worker, &identity->shm);
	list_remove(&identity->link);
	list_append(retired, &identity->link);
	worker->identity_count--;
}

static void add_alias(struct weft_worker *worker, struct identity *identity, struct alias *alias,
                      struct weft_process id)
{
	struct alias *rival = find_alias(worker, id);

	if (rival)
		remove_alias(worker, rival);
	alias->node.id = id;
	alias->identity = identity;
	process_insert(&worker->aliases, &alias->node);
}

static struct weft_process rail_of(const struct ping *ping, uint32_t index)
{
	return (struct weft_process){.nid = ping->rails[index].nid, .pid = ping->pid};
}

static bool has_several_rails(const struct ping *ping)
{
	return ping->count > 1 || ping->shm.nid.value;
}

static void fill(struct weft_worker *worker, struct identity *identity, const struct news *news)
{
	const struct ping *ping = &news->ping;

	identity->node_flags = ping_node_flags(ping->features);
	identity->count = ping->count;
	identity->start = news->start;
	identity->met_on = news->met_on;
	identity->is_weft = ping->from_weft;
	identity->sequence = ping->sequence;
	identity->configured = news->kind == NEWS_CONFIGURED;
	identity->privileged = news->privileged;
	list_append(identity->configured ? &worker->configured : &worker->identities,
	            &identity->link);
	worker->identity_count++;
	for (uint32_t i = 0; i < ping->count; i++)
		add_alias(worker, identity, &identity->rails[i], rail_of(ping, i));
	if (ping->shm.nid.value)
		add_alias(worker, identity, &identity->shm, ping->shm);
}

/* Root on any host can list another host's NID, so each NID has to give the list itself. */
static bool proves(struct weft_worker *worker, const struct news *news, uint32_t index)
{
	const struct weft_process rail = rail_of(&news->ping, index);
	const struct alias *alias = find_alias(worker, rail);
	const struct weft_process primary = rail_of(&news->ping, 0);
	const struct identity *known = identity_find(worker, primary);
	/* An initiator's further rails show that they are its own by its random PID. */
	const bool continues =
		known && known->start == news->start &&
		process_equal(known->rails[0].node.id, primary) &&
		((primary.pid & WEFT_PID_INITIATOR) || identity_includes(known, news->sender));

	if (news->kind == NEWS_CONFIGURED)
		return true;
	return news->privileged &&
	       (process_equal(rail, news->sender) ||
	        (continues && alias && alias->identity == known && alias->proven));
}

static void close_impostors(struct weft_worker *worker, const struct identity *identity)
{
	for (uint32_t i = 0; i < identity->count; i++)
		privilege_close_impostors(worker, identity->rails[i].node.id);
	privilege_close_impostors(worker, identity->shm.node.id);
}

static void free_retired(struct weft_worker *worker, struct list *retired)
{
	list_for_each (node, retired) {
		follow_all(worker, CONTAINER_OF(node, struct identity, link));
		free(CONTAINER_OF(node, struct identity, link));
	}
}

/* The newest word on a NID holds, and ends whatever identity had it. */
static bool install(struct weft_worker *worker, const struct news *news)
{
	const struct ping *ping = &news->ping;
	const struct identity *known = identity_find(worker, news->sender);
	const bool creates = news->kind == NEWS_CONFIGURED ||
	                     (news->kind == NEWS_DISCOVERED && has_several_rails(ping));
	struct identity *created =
		creates ? calloc(1, sizeof(*created) + ping->count * sizeof(struct alias)) : NULL;
	struct list retired;

	if (creates && !created)
		return false;
	if (created) {
		created->heard = MAX_OF(news->heard,
		                        known && known->start == news->start ? known->heard : 0);
		created->made_ns = worker->reactor.now_ns;
		for (uint32_t i = 0; i < ping->count; i++)
			created->rails[i].proven = proves(worker, news, i);
	}
	list_init(&retired);
	for (uint32_t i = 0; i < ping->count; i++) {
		struct identity *former = identity_find(worker, rail_of(ping, i));

		if (former)
			retire(worker, former, &retired);
	}
	if (created) {
		if (worker->identity_count == MAX_IDENTITIES)
			retire(worker, LIST_FIRST_OF(&worker->identities, struct identity, link),
			       &retired);
		fill(worker, created, news);
		follow_all(worker, created);
	}
	free_retired(worker, &retired);
	if (created)
		close_impostors(worker, created);
	return true;
}

void identity_follow_reservation(struct weft_worker *worker, struct weft_process id, uint64_t start)
{
	const struct identity *trusted = identity_find_trusted(worker, id);
	struct identity *listing = trusted ? NULL : identity_find(worker, id);
	struct list retired;

	/*
	 * A list with the same start is most likely the peer's own, from its listener on a high
	 * port. If it is not, the ping on the new connection replaces it.
	 */
	if (listing && (!start || listing->start != start)) {
		list_init(&retired);
		retire(worker, listing, &retired);
		free_retired(worker, &retired);
	}
	if (trusted)
		close_impostors(worker, trusted);
	else
		privilege_close_impostors(worker, id);
}

/* Take a privileged peer's NIDs out of an unprivileged list. False if the sender's is one. */
static bool respect_reservations(struct weft_worker *worker, struct news *news)
{
	struct ping *ping = &news->ping;
	const uint32_t listed = ping->count;

	if (privilege_reserves(worker, news->sender))
		return false;
	ping->count = 0;
	for (uint32_t i = 0; i < listed; i++)
		if (!privilege_reserves(worker, rail_of(ping, i)))
			ping->rails[ping->count++] = ping->rails[i];
	if (privilege_reserves(worker, ping->shm))
		ping->shm = (struct weft_process){0};
	return true;
}

/* Discovery adds to a configured peer only what the configuration cannot say. */
static void respect_configuration(struct weft_worker *worker, struct news *news)
{
	const struct identity *own = identity_find(worker, news->sender);
	const uint32_t listed = news->ping.count;

	news->ping.count = 0;
	if (own && own->configured) {
		news->kind = NEWS_CONFIGURED;
		for (uint32_t i = 0; i < own->count; i++)
			ping_add_rail(&news->ping, own->rails[i].node.id.nid, true);
		return;
	}
	for (uint32_t i = 0; i < listed; i++) {
		const struct identity *owner = identity_find(worker, rail_of(&news->ping, i));

		if (!owner || !owner->configured)
			news->ping.rails[news->ping.count++] = news->ping.rails[i];
	}
}

/* Word of two changes may come by different rails, and so in either order. */
static bool is_outdated(struct weft_worker *worker, const struct news *news)
{
	const struct identity *known = identity_find(worker, news->sender);

	return known && known->start && known->start == news->start &&
	       news->ping.sequence < known->sequence;
}

bool identity_install(struct weft_worker *worker, const struct news *news)
{
	struct news here = *news;

	if (news->kind == NEWS_DISCOVERED && !news->privileged &&
	    !respect_reservations(worker, &here))
		return true;
	if (news->kind == NEWS_DISCOVERED)
		respect_configuration(worker, &here);
	return is_outdated(worker, &here) || install(worker, &here);
}

struct news identity_news_of(const struct weft_peer *peer, enum news_kind kind)
{
	struct news news = {
		.ping = {.features = PING_ONE_PEER | PING_NO_ROUTING, .pid = WEFT_PID_LISTENER},
		.kind = kind};

	for (uint32_t i = 0; i < peer_nid_count(peer); i++)
		ping_add_rail(&news.ping, peer->nids[i], true);
	return news;
}

static void finish_spreading(struct news *news)
{
	news->origin->engine->tickets--;
	/* An entry may be waiting for that peer under another of its names. */
	dispatch_retry_everywhere(news->origin->engine);
	news->spread(news);
}

/* Ping a rail, where its answer can show privilege. False if no answer can be expected. */
static bool ask_rail(struct weft_worker *worker, struct weft_process rail, bool routed)
{
	struct path *path;

	if (worker->refusing || path_get(worker, rail, &path) != 0 || !path_is_dialable(path))
		return false;
	if (!path->port) {
		if (routed)
			discover_afar(path);
		return routed && routes_reach(&worker->topology, rail.nid);
	}
	/* On a high port only the peer's own dial shows that: see connect_own_primary(). */
	if (worker->engine->opts.port < INET_FIRST_FREE_PORT)
		(void)path_probe(path);
	return !path->failures;
}

/* A privileged sender's first requests follow the push, and should have its primary NID on them. */
static void await_confirmation(struct timer *timer)
{
	struct news *news = CONTAINER_OF(timer, struct news, timer);
	struct weft_worker *worker = news->origin;
	const struct identity *identity = identity_find(worker, news->sender);

	if (identity && !identity_is_confirmed(identity)) {
		const struct weft_process primary = identity->rails[0].node.id;
		const bool routed = routes_reach(&worker->topology, news->sender.nid);

		if (worker->reactor.now_ns < news->deadline_ns &&
		    ask_rail(worker, primary, routed)) {
			reactor_start_timer(&worker->reactor, timer, CONFIRM_LOOK_MS);
			return;
		}
		REACTOR_LOG(&worker->reactor, WEFT_LOG_NOTICE,
		            "a peer goes by %s until its primary NID %s connects",
		            NID_TEXT(identity_name(identity).nid), NID_TEXT(primary.nid));
	}
	finish_spreading(news);
}

int weft_peer_check_rail(struct weft_worker *worker, struct weft_process peer, struct weft_nid nid)
{
	const struct weft_process id = {peer.nid, peer.pid ? peer.pid : WEFT_PID_LISTENER, 0};
	const struct weft_process rail = {nid, id.pid, 0};
	const struct identity *identity = identity_find(worker, id);
	const struct alias *alias = find_alias(worker, rail);

	if (peer.reserved)
		return -E2BIG;
	if (!identity)
		return process_equal(id, rail) && privilege_reserves(worker, id) ? 0 : -EACCES;
	if (!alias || alias->identity != identity)
		return -EACCES;
	if (alias->proven)
		return 0;
	if (!identity->privileged || alias == &identity->shm)
		return -EACCES;
	(void)ask_rail(worker, rail, routes_reach(&worker->topology, id.nid));
	return worker->reactor.now_ns < identity->made_ns + CONFIRM_WAIT_MS * NS_PER_MS
	               ? -EINPROGRESS
	               : -EACCES;
}

/* The peer believes this engine's list only once it has had it from the primary NID. */
static void connect_own_primary(struct weft_worker *worker, const struct identity *peer)
{
	struct iface *const *primary = worker->topology.ifaces;
	struct path *path;

	while (primary + 1 < worker->topology.ifaces + worker->topology.iface_count &&
	       !nid_is_on_network((*primary)->self.nid))
		primary++;
	for (uint32_t i = 0; peer && (*primary)->must_dial && i < peer->count; i++)
		if (path_get(worker, peer->rails[i].node.id, &path) == 0 && path->port &&
		    path->port->iface == *primary) {
			(void)path_probe(path);
			return;
		}
}

static void on_spread(struct thread_msg *msg, struct reactor *here)
{
	struct news *news = CONTAINER_OF(msg, struct news, msg);
	struct weft_worker *worker = worker_of(here);
	const uint32_t wait_ms = MIN_OF(worker->engine->opts.peer_timeout_ms / 4, CONFIRM_WAIT_MS);

	if (news->pushed && news->privileged) {
		news->deadline_ns = here->now_ns + wait_ms * NS_PER_MS;
		timer_init(&news->timer, await_confirmation);
		await_confirmation(&news->timer);
		return;
	}
	if (news->dialled)
		connect_own_primary(worker, identity_find(worker, news->sender));
	finish_spreading(news);
}

/* If the primary NID is connected, it may have given its list before this one came. */
static void ask_connected_primary(struct weft_worker *worker, struct weft_process sender)
{
	const struct identity *identity = identity_find(worker, sender);
	struct path *path;

	if (!identity || !identity->privileged || identity_is_confirmed(identity) ||
	    (sender.pid & WEFT_PID_INITIATOR))
		return;
	path = path_find(worker, identity->rails[0].node.id);
	if (path)
		discover_again(path);
}

static void on_news(struct thread_msg *msg, struct reactor *here)
{
	struct news *news = CONTAINER_OF(msg, struct news, msg);
	struct weft_worker *worker = worker_of(here);

	news->lost |= !identity_install(worker, news);
	if (news->privileged)
		ask_connected_primary(worker, news->sender);
	if (worker->index + 1 < worker->engine->worker_count)
		reactor_send(here, worker->index + 1, msg, on_news);
	else
		reactor_send(here, news->origin->index, msg, on_spread);
}

void identity_send_round(struct weft_worker *worker, struct news *news, news_fn *spread)
{
	news->origin = worker;
	news->spread = spread;
	worker->engine->tickets++;
	reactor_send(&worker->reactor, 0, &news->msg, on_news);
}

/* An initiator lists the addresses that it can dial from just now. Its name must outlast that. */
static void keep_known_rails(struct weft_worker *worker, struct ping *ping, bool privileged)
{
	const struct ping said = *ping;
	const struct identity *known = NULL;

	for (uint32_t i = 0; i < said.count && !known; i++) {
		known = identity_find(worker, rail_of(&said, i));
		if (known && known->privileged != privileged)
			known = NULL;
	}
	ping->count = 0;
	for (uint32_t i = 0; known && i < known->count; i++)
		ping_add_rail(ping, known->rails[i].node.id.nid, true);
	for (uint32_t i = 0; i < said.count; i++)
		ping_add_rail(ping, said.rails[i].nid, true);
}

static bool claims_this_engine(const struct weft_worker *worker, const struct ping *ping)
{
	for (uint32_t i = 0; i < ping->count; i++)
		if (net_find_own(&worker->topology, rail_of(ping, i)))
			return true;
	return false;
}

static void keep_only(struct ping *ping, struct weft_nid nid)
{
	ping->count = 1;
	ping->rails[0].nid = nid;
	ping->shm = (struct weft_process){0};
}

void identity_learn(struct weft_worker *worker, struct weft_process sender, uint64_t incarnation,
                    struct news *news, news_fn *spread)
{
	const struct weft_engine *engine = worker->engine;
	struct ping *ping = &news->ping;

	ping->pid = sender.pid;
	news->kind = NEWS_DISCOVERED;
	news->sender = sender;
	news->start = incarnation_start(sender, incarnation);
	news->met_on = nid_net(sender.nid);
	/* Only its start tells a listener from any other process at that shm NID. */
	if (ping->host != engine->host || ping->shm.pid != sender.pid ||
	    (!news->start && !(sender.pid & WEFT_PID_INITIATOR)))
		ping->shm = (struct weft_process){0};
	if (!(ping_node_flags(ping->features) & WEFT_NODE_MULTI_RAIL) ||
	    !ping_lists(ping, sender.nid) || claims_this_engine(worker, ping))
		keep_only(ping, sender.nid);
	if (sender.pid & WEFT_PID_INITIATOR)
		keep_known_rails(worker, ping, news->privileged);
	if (engine_discovers(engine) && nid_is_on_network(sender.nid) &&
	    (has_several_rails(ping) || identity_find(worker, sender)))
		identity_send_round(worker, news, spread);
	else
		spread(news);
}

static void free_news(struct news *news)
{
	free(news);
}

void identity_forget(struct weft_worker *worker, struct weft_process id)
{
	struct news *news = identity_find(worker, id) ? calloc(1, sizeof(*news)) : NULL;

	if (!news)
		return;
	news->ping.pid = id.pid;
	news->privileged = true;
	keep_only(&news->ping, id.nid);
	identity_send_round(worker, news, free_news);
}

void identities_free(struct weft_worker *worker)
{
	list_for_each (node, &worker->identities)
		free(CONTAINER_OF(node, struct identity, link));
	list_for_each (node, &worker->configured)
		free(CONTAINER_OF(node, struct identity, link));
}
