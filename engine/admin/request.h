/*
 * A request on the control socket: one JSON object, which ends where the caller stops writing.
 * The protocol is private to weftctl, and may change with any release.
 */
#ifndef WEFT_ADMIN_REQUEST_H
#define WEFT_ADMIN_REQUEST_H

#include <stddef.h>

#include "engine/portals/fault.h"

/* Holds the most peers, each with the most NIDs. */
#define MAX_REQUEST_BYTES (2U << 20)

#define ASKS(X)                                                                                    \
	X(ENGINE, "engine")                                                                        \
	X(NETS, "nets")                                                                            \
	X(ROUTES, "routes")                                                                        \
	X(PEERS, "peers")                                                                          \
	X(STATS, "stats")                                                                          \
	X(METRICS, "metrics")                                                                      \
	X(OPS, "ops")                                                                              \
	X(EXPORT, "export")                                                                        \
	X(FAULTS, "faults")                                                                        \
	X(ADD, "add")                                                                              \
	X(DELETE, "delete")                                                                        \
	X(ADD_FAULT, "add fault")                                                                  \
	X(DELETE_FAULT, "delete fault")                                                            \
	X(RESET, "reset")

enum ask {
#define X(name, word) ASK_##name,
	ASKS(X)
#undef X
};

struct admin_request {
	enum ask ask;
	bool verbose;
	bool if_needed;
	struct weft_nid nids[WEFT_MAX_NIDS];
	struct weft_route routes[WEFT_MAX_ROUTES];
	struct weft_peer *peers;
	uint32_t nid_count;
	uint32_t route_count;
	uint32_t peer_count;
	uint32_t fault_id; /* or FAULT_ANY */
	struct fault_rule rule;
};

/* Needs no engine. Call admin_request_free() whatever the result: 0, -EINVAL, -EMSGSIZE or -ENOMEM.
 */
int admin_request_parse(const char *bytes, size_t length, struct admin_request *request,
                        struct weft_error *error);
void admin_request_free(struct admin_request *request);

/* By enum fault_action and enum lnet_type. Each ends with NULL. */
extern const char *const fault_action_names[];
extern const char *const message_names[];

#endif
