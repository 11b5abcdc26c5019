/* What weftctl can be asked to do. A verb is a function, and a line in the table of main.c. */
#ifndef APPS_WEFTCTL_VERB_H
#define APPS_WEFTCTL_VERB_H

#include "common/cli.h"
#include "common/fabric.h"
#include "doctor/doctor.h"

#include <jansson.h>
#include <stdint.h>
#include <weft/weft.h>

#define NS_PER_MS 1000000U

/* weftctl's own options. Each may be given once, but for --nid. */
#define FLAGS(X)                                                                                   \
	X(JSON, "json", no_argument)                                                               \
	X(TIMEOUT, "timeout", required_argument)                                                   \
	X(ENGINE, "engine", required_argument)                                                     \
	X(VERBOSE, "verbose", no_argument)                                                         \
	X(NET, "net", required_argument)                                                           \
	X(IF, "if", required_argument)                                                             \
	X(PRIM_NID, "prim_nid", required_argument)                                                 \
	X(GATEWAY, "gateway", required_argument)                                                   \
	X(PRIORITY, "priority", required_argument)                                                 \
	X(DEL, "del", no_argument)                                                                 \
	X(PROMETHEUS, "prometheus", no_argument)                                                   \
	X(INTERVAL, "interval", required_argument)                                                 \
	X(COUNT, "count", required_argument)                                                       \
	X(SOURCE, "source", required_argument)                                                     \
	X(DEST, "dest", required_argument)                                                         \
	X(PORTAL, "portal", required_argument)                                                     \
	X(MESSAGE, "message", required_argument)                                                   \
	X(RATE, "rate", required_argument)                                                         \
	X(LATENCY, "latency", required_argument)

enum flag {
#define X(id, name, argument) FLAG_##id,
	FLAGS(X)
#undef X
	FLAG_KINDS
};

struct command {
	struct eal_args eal;
	struct fabric fabric;
	struct doctor_options doctor;
	uint32_t timeout_ms;
	const char *flags[FLAG_KINDS]; /* NULL if not given, and empty if it takes no value */
	struct weft_nid nids[WEFT_MAX_RAILS]; /* of --nid, for a running engine */
	uint32_t nid_count;
	const char *operand;
};

/**
 * Returns an exit status, and explains any but EXIT_SUCCESS in @p error. It may set @p answer with
 * either, and NULL there after a success means no memory. An answer is printed under the verb's
 * key, but a string as it is, and null not at all.
 */
typedef int verb_fn(const struct command *command, json_t **answer, struct weft_error *error);

/* ping.c */
verb_fn verb_ping;
verb_fn verb_discover;
/* show.c */
verb_fn verb_engines;
verb_fn verb_net_show;
verb_fn verb_peer_show;
verb_fn verb_route_show;
verb_fn verb_stats_show;
verb_fn verb_ops;
verb_fn verb_fault_show;
/* change.c */
verb_fn verb_net_add;
verb_fn verb_net_del;
verb_fn verb_peer_add;
verb_fn verb_peer_del;
verb_fn verb_route_add;
verb_fn verb_route_del;
/* file.c */
verb_fn verb_export;
verb_fn verb_import;
/* fault.c */
verb_fn verb_fault_add;
verb_fn verb_fault_del;
verb_fn verb_fault_reset;
/* top.c */
verb_fn verb_top;

#endif
