/*
 * Requests to a running engine, from weftctl or from DPDK telemetry. A request and its response are
 * each one JSON object. The protocol is private to weftctl, and may change with any release.
 */
#ifndef WEFT_ADMIN_REQUEST_H
#define WEFT_ADMIN_REQUEST_H

#include "engine/admin/report.h"
#include "engine/portals/fault.h"

/* Enough for a request with WEFT_MAX_PEERS peers of WEFT_MAX_RAILS NIDs each. */
#define MAX_REQUEST_BYTES (2U << 20)

struct admin_request;

/* A command makes a report, applies a change, or is passed to the application. */
struct admin_command {
	const char *name; /* the value of the request's "ask" key */
	uint32_t topics;  /* what the report needs from the workers */
	report_fn *report;
	int (*apply)(struct admin_request *request, struct weft_error *error);
	bool is_for_host;
	uint32_t change_flags; /* WEFT_CHANGE_*, for a change of nets, routes and peers */
};

/* All commands. A NULL name ends the table. */
extern const struct admin_command admin_commands[];

/*
 * Receives a request's response and must release it. The response has either "error", or "answer"
 * and "silent", which lists the workers that timed out. It is NULL if memory ran out.
 */
typedef void admin_done_fn(struct admin_request *request, json_t *response);

struct admin_request {
	const struct admin_command *command;
	bool verbose;
	bool if_needed;
	struct weft_nid nids[WEFT_MAX_NIDS];
	struct weft_route routes[WEFT_MAX_ROUTES];
	struct weft_peer *peers;
	uint32_t nid_count;
	uint32_t route_count;
	uint32_t peer_count;
	uint32_t fault_id; /* the rule to delete, or FAULT_ANY */
	struct fault_rule rule;
	char *text; /* a command for the application, or NULL */

	/* admin_submit() sets the remaining fields. */
	struct weft_engine *engine;
	admin_done_fn *done;
	struct list link;
	struct timer deadline;
	bool applied;
	uint32_t added_fault_id;
	uint64_t host_id; /* names the command in weft_host_answer() */
};

/*
 * Parse a request's text. Returns 0, -EINVAL, -EMSGSIZE or -ENOMEM, and in each case the caller
 * must call admin_request_free().
 */
int admin_request_parse(const char *bytes, size_t length, struct admin_request *request,
                        struct weft_error *error);
void admin_request_free(struct admin_request *request);

/* Run a request on the control thread. @p done is called once, possibly before this returns. */
void admin_submit(struct weft_engine *engine, struct admin_request *request, admin_done_fn *done);
/* Make the response for a request that has failed. */
json_t *admin_error_response(const struct weft_error *error);

/* The names of enum fault_action's and enum lnet_type's values. NULL ends each table. */
extern const char *const fault_action_names[];
extern const char *const message_names[];

#endif
