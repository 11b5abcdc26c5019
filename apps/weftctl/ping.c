/* The verbs that ask a node about itself, through an engine of their own. */
#include "common/network.h"
#include "common/startup.h"
#include "common/text.h"
#include "common/warning.h"
#include "weftctl/verb.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define EVENT_BUDGET 64U
#define GRACE_MS     100U /* for what discovery still has in flight */

struct inquiry {
	const struct command *command;
	struct weft_process target;
	struct weft_engine *engine;
	struct weft_worker *worker;
	struct warning warning;
	bool done;
	int status;
	uint32_t length;
	uint8_t block[WEFT_PING_BYTES];
	struct weft_node node;
};

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct inquiry *const inquiry = arg;

	(void)worker;
	if (event->type != WEFT_EVENT_GET_DONE)
		return;
	inquiry->done = true;
	inquiry->status = event->status;
	inquiry->length = event->length;
}

static int explain_failure(struct inquiry *inquiry, int status, struct weft_error *error)
{
	const struct weft_nid gateway =
		network_gateway(&inquiry->command->fabric, inquiry->target.nid);
	char text[WEFT_NID_TEXT];
	const char *const nid = weft_nid_format(inquiry->target.nid, text);
	const char *advice = "see its log";
	struct weft_error warning;

	if (status == -EHOSTUNREACH && gateway.value == 0)
		return explain(error, EXIT_FAILURE,
		               "nothing listens at %s; start a node there, with the same %s", nid,
		               network_is(inquiry->target.nid, "shm") ? "user and WEFT_RUNTIME_DIR"
		                                                      : "--port");
	if (warning_read(&inquiry->warning, &warning))
		return explain(error, EXIT_FAILURE, "cannot ping %s: %s", nid, warning.text);
	if (gateway.value != 0)
		advice = "check that the gateway is a router, and that the node has a route back";
	else if (status == -ENETUNREACH)
		advice = "use a NID on a network of this host, or give a --route";
	else if (status == -ETIMEDOUT || status == -EHOSTDOWN)
		advice = "check that it is running, or raise --timeout";
	return explain(error, EXIT_FAILURE, "cannot ping %s: %s; %s", nid, strerror(-status),
	               advice);
}

static int ping(struct inquiry *inquiry)
{
	const struct weft_op op = {
		.size = sizeof(op),
		.target = inquiry->target,
		.portal = WEFT_PING_PORTAL,
		.match_bits = WEFT_PING_BITS,
		.addr = inquiry->block,
		.length = sizeof(inquiry->block),
		.timeout_ms = inquiry->command->timeout_ms,
	};
	int rc = weft_get(inquiry->worker, &op, NULL);

	while (rc >= 0 && !inquiry->done)
		rc = weft_wait(inquiry->worker, EVENT_BUDGET, WEFT_FOREVER);
	if (rc < 0 || inquiry->status != 0)
		return rc < 0 ? rc : inquiry->status;
	return weft_ping_read(inquiry->block, inquiry->length, &inquiry->node);
}

/* With lnetctl's names for what it also shows. */
static json_t *node_json(const struct weft_node *node, const char *if_not_up)
{
	json_t *const rails = json_array();
	char nid[WEFT_NID_TEXT];

	for (const struct weft_rail *rail = node->rails; rail < node->rails + node->rail_count;
	     rail++) {
		if (json_array_append_new(
			    rails,
			    json_pack("{ss ss}", "nid", weft_nid_format(rail->nid, nid), "status",
		                      rail->flags & WEFT_RAIL_UP ? "up" : if_not_up)) != 0) {
			json_decref(rails);
			return NULL;
		}
	}
	return json_pack("[{ss sb sb so}]", "primary nid", weft_nid_format(node->rails[0].nid, nid),
	                 "Multi-Rail", (node->flags & WEFT_NODE_MULTI_RAIL) != 0, "router",
	                 (node->flags & WEFT_NODE_ROUTER) != 0, "peer ni", rails);
}

static int inquire(const struct command *command, bool discovers, json_t **answer,
                   struct weft_error *error)
{
	struct inquiry inquiry = {
		.command = command,
		.target = {.nid = cli_nid(command->operand), .pid = WEFT_PID_LISTENER},
		.node.size = sizeof(inquiry.node),
	};
	struct weft_engine_opts opts = fabric_engine_opts(&command->fabric);
	int status = startup_eal(command->eal, error);

	if (status != EXIT_SUCCESS)
		return status;
	opts.workers = 1;
	opts.on_event = on_event;
	opts.event_arg = &inquiry;
	warning_attach(&inquiry.warning, &opts);
	int rc = startup_engine(command->eal, opts, &inquiry.engine, error);

	if (rc < 0)
		return rc == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
	inquiry.worker = weft_engine_worker(inquiry.engine, 0);
	rc = ping(&inquiry);
	/* The engine does not discover beyond a router, so there the ping says all that is known.
	 */
	discovers &= network_gateway(&command->fabric, inquiry.target.nid).value == 0;
	/* The engine discovers a peer before it lets the first message go. */
	if (rc == 0 && discovers)
		rc = weft_peer_info(inquiry.worker, inquiry.target, &inquiry.node);
	/* A node that has only shm, and no discovery, names no NID of its own. */
	if (rc == 0 && inquiry.node.rail_count == 0)
		inquiry.node.rails[inquiry.node.rail_count++] =
			(struct weft_rail){.nid = inquiry.target.nid, .flags = WEFT_RAIL_UP};
	if (rc == 0)
		*answer = node_json(&inquiry.node, discovers ? "not connected" : "down");
	else
		status = explain_failure(&inquiry, rc, error);
	weft_engine_destroy(inquiry.engine, rc == 0 ? GRACE_MS : 0);
	return status;
}

int verb_ping(const struct command *command, json_t **answer, struct weft_error *error)
{
	return inquire(command, false, answer, error);
}

int verb_discover(const struct command *command, json_t **answer, struct weft_error *error)
{
	return inquire(command, true, answer, error);
}
