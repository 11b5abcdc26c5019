/*
 * The order of a client's calls. The service may still be running a call that its caller has given
 * up, so a later call that conflicts with it is not sent until that is over.
 */
#include "engine/rpc/client.h"

static struct rpc_call *call_at(struct list *node)
{
	return CONTAINER_OF(node, struct rpc_call, order_link);
}

/* Neither call may have WEFT_CONFLICTS_NONE. */
static bool conflict(const struct rpc_call *one, const struct rpc_call *other)
{
	return one->given.conflicts == WEFT_CONFLICTS_ALL ||
	       other->given.conflicts == WEFT_CONFLICTS_ALL || one->given.key == other->given.key;
}

/* Whether @p call conflicts with a call that was abandoned before it started. */
static bool must_wait(const struct rpc_call *call)
{
	list_for_each (node, &call->client->abandoned) {
		if (call_at(node)->abandons > call->abandons)
			break;
		if (conflict(call, call_at(node)))
			return true;
	}
	return false;
}

static void enqueue(struct rpc_call *call)
{
	list_append(&call->channel->queued, &call->link);
	channel_advance(call->channel);
}

void order_admit(struct rpc_call *call)
{
	struct weft_client *client = call->client;

	call->abandons = client->abandons;
	if (LIKELY(list_empty(&client->abandoned)) ||
	    call->given.conflicts == WEFT_CONFLICTS_NONE || !must_wait(call)) {
		enqueue(call);
		return;
	}
	list_append(&client->blocked, &call->order_link);
	/* The abandoned call may be on any channel, which may need a new session to be rid of it.
	 */
	for (uint32_t i = 0; i < client->opts.server_workers; i++)
		channel_advance(&client->channels[i]);
}

void order_add_abandoned(struct rpc_call *call)
{
	if (call->given.conflicts == WEFT_CONFLICTS_NONE || list_linked(&call->order_link))
		return;
	call->abandons = ++call->client->abandons;
	list_append(&call->client->abandoned, &call->order_link);
}

void order_remove_abandoned(struct rpc_call *call)
{
	struct weft_client *client = call->client;
	struct list ready;

	list_remove(&call->order_link);
	list_init(&ready);
	list_for_each (node, &client->blocked) {
		if (conflict(call_at(node), call) && !must_wait(call_at(node))) {
			list_remove(node);
			list_append(&ready, node);
		}
	}
	/* Sending one call can end others, and so must not happen during the loop above. */
	while (!list_empty(&ready))
		enqueue(call_at(list_pop(&ready)));
}
