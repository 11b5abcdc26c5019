/* The options of every program that has a fabric. Each sets a field of the engine's own. */
#ifndef APPS_COMMON_FABRIC_H
#define APPS_COMMON_FABRIC_H

#include "common/cli.h"

#include <stdbool.h>
#include <weft/weft.h>

#define FABRIC_HELP                                                                                      \
	"Fabric\n"                                                                                       \
	"  --nid NID         listen on this address; up to 8\n"                                          \
	"  --route NET=GATEWAY[:PRIORITY]\n"                                                             \
	"                    reach a network through a router, as in o2ib=192.0.2.9@tcp; up to 64\n"     \
	"  --no-discovery    take each NID for a peer of its own\n"                                      \
	"  --wait MODE       adaptive (default), spin or sleep\n"                                        \
	"  --hugepages USE   auto (default), require or never\n"                                         \
	"  --credits N       messages that a connection holds, 2 to 255\n"                               \
	"  --peer-timeout T  silence after which a peer is down (default: 30s); give it to both sides\n" \
	"  --op-timeout T    time after which a message counts as lost (default: 30s)\n"                 \
	"  --any-user        talk to processes of other users over shared memory\n"                      \
	"\n"                                                                                             \
	"TCP and RDMA\n"                                                                                 \
	"  --port N          listen on and dial this port (default: 988 on tcp, 987 on o2ib)\n"          \
	"  --privileged-port use|require\n"                                                              \
	"                    dial only from ports below 1024; require also refuses peers that do not\n"  \
	"  --lazy-memory S   for PUTs from tcp that wait for an entry (default: 64m)\n"                  \
	"\n"                                                                                             \
	"RDMA\n"                                                                                         \
	"  --driver NAME     verbs (default) or mlx5\n"                                                  \
	"  --exposure MODE   auto (default), window, register, bounce or pool\n"                         \
	"  --checksum        put a checksum in each message\n"                                           \
	"  --retries N, --rnr-retries N, --tos N\n"

#define FABRIC_MAX_BYTES (UINT64_C(1024) << 30) /* of any allowance of memory */

enum fabric_option {
	FABRIC_WAIT = 2 * CLI_FIRST_OPTION, /* above a program's own */
	FABRIC_HUGEPAGES,
	FABRIC_CREDITS,
	FABRIC_PEER_TIMEOUT,
	FABRIC_OP_TIMEOUT,
	FABRIC_ANY_USER,
	FABRIC_PORT,
	FABRIC_DRIVER,
	FABRIC_EXPOSURE,
	FABRIC_CHECKSUM,
	FABRIC_RETRIES,
	FABRIC_RNR_RETRIES,
	FABRIC_TOS,
	FABRIC_PRIVILEGED_PORT,
	FABRIC_NO_DISCOVERY,
	FABRIC_LAZY_MEMORY,
	FABRIC_NID, /* the lists are last */
	FABRIC_ROUTE,
};

struct fabric {
	struct weft_engine_opts opts; /* with the counts of the lists, but not their addresses */
	struct weft_nid nids[WEFT_MAX_NIDS];
	struct weft_route routes[WEFT_MAX_ROUTES];
	const char *given[FABRIC_NID - FABRIC_WAIT]; /* the text of the other options, or NULL */
};

/** Ends a program's table for cli_next(). */
/* clang-format off */
#define FABRIC_OPTIONS_AND_END                                                \
	{"wait", required_argument, NULL, FABRIC_WAIT},                       \
	{"hugepages", required_argument, NULL, FABRIC_HUGEPAGES},             \
	{"credits", required_argument, NULL, FABRIC_CREDITS},                 \
	{"peer-timeout", required_argument, NULL, FABRIC_PEER_TIMEOUT},       \
	{"op-timeout", required_argument, NULL, FABRIC_OP_TIMEOUT},           \
	{"any-user", no_argument, NULL, FABRIC_ANY_USER},                     \
	{"port", required_argument, NULL, FABRIC_PORT},                       \
	{"driver", required_argument, NULL, FABRIC_DRIVER},                   \
	{"exposure", required_argument, NULL, FABRIC_EXPOSURE},               \
	{"checksum", no_argument, NULL, FABRIC_CHECKSUM},                     \
	{"retries", required_argument, NULL, FABRIC_RETRIES},                 \
	{"rnr-retries", required_argument, NULL, FABRIC_RNR_RETRIES},         \
	{"tos", required_argument, NULL, FABRIC_TOS},                         \
	{"privileged-port", required_argument, NULL, FABRIC_PRIVILEGED_PORT}, \
	{"nid", required_argument, NULL, FABRIC_NID},                         \
	{"route", required_argument, NULL, FABRIC_ROUTE},                     \
	{"no-discovery", no_argument, NULL, FABRIC_NO_DISCOVERY},             \
	{"lazy-memory", required_argument, NULL, FABRIC_LAZY_MEMORY},         \
	{0}
/* clang-format on */

/** Returns false if @p option, from cli_next(), is none of these. Exits on a wrong value. */
bool fabric_take_option(struct fabric *fabric, int option, const char *value);

/**
 * Take from @p base whatever no option has set. A list is taken whole or not at all.
 * Ownership: its peers and runtime folder are lent.
 */
void fabric_underlay(struct fabric *fabric, const struct weft_engine_opts *base);

/** The result points into @p fabric. */
struct weft_engine_opts fabric_engine_opts(const struct fabric *fabric);

/* These two as they hold, given or not. */
uint32_t fabric_peer_timeout_ms(const struct fabric *fabric);
uint32_t fabric_op_timeout_ms(const struct fabric *fabric);

/** An allowance of memory. Zero would mean the engine's default, so it is refused. */
uint64_t fabric_allowance(const char *option, const char *text);

/** By enum weft_wait_mode, ending with NULL. */
extern const char *const wait_mode_names[];

#endif
