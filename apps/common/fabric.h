/* The options of every program that has a fabric. Each sets a field of the engine's own. */
#ifndef APPS_COMMON_FABRIC_H
#define APPS_COMMON_FABRIC_H

#include "common/cli.h"

#include <stdbool.h>
#include <weft/weft.h>

#define FABRIC_HELP                                                                                      \
	"Fabric\n"                                                                                       \
	"  --wait MODE       adaptive (default), spin or sleep\n"                                        \
	"  --hugepages USE   auto (default), require or never\n"                                         \
	"  --credits N       messages that a connection holds, 2 to 255\n"                               \
	"  --peer-timeout T  silence after which a peer is down (default: 30s); give it to both sides\n" \
	"  --any-user        talk to processes of other users over shared memory\n"                      \
	"\n"                                                                                             \
	"RDMA\n"                                                                                         \
	"  --port N          listen on and dial this port (default: 987)\n"                              \
	"  --driver NAME     verbs (default) or mlx5\n"                                                  \
	"  --exposure MODE   auto (default), window, register, bounce or pool\n"                         \
	"  --checksum        put a checksum in each message\n"                                           \
	"  --retries N, --rnr-retries N, --tos N\n"                                                      \
	"  --privileged-port use|require\n"                                                              \
	"                    dial from a port below 1024; require also refuses peers that do not\n"

enum fabric_option {
	FABRIC_WAIT = 2 * CLI_FIRST_OPTION, /* above a program's own */
	FABRIC_HUGEPAGES,
	FABRIC_CREDITS,
	FABRIC_PEER_TIMEOUT,
	FABRIC_ANY_USER,
	FABRIC_PORT,
	FABRIC_DRIVER,
	FABRIC_EXPOSURE,
	FABRIC_CHECKSUM,
	FABRIC_RETRIES,
	FABRIC_RNR_RETRIES,
	FABRIC_TOS,
	FABRIC_PRIVILEGED_PORT,
};

/** Ends a program's table for cli_next(). */
/* clang-format off */
#define FABRIC_OPTIONS_AND_END                                                \
	{"wait", required_argument, NULL, FABRIC_WAIT},                       \
	{"hugepages", required_argument, NULL, FABRIC_HUGEPAGES},             \
	{"credits", required_argument, NULL, FABRIC_CREDITS},                 \
	{"peer-timeout", required_argument, NULL, FABRIC_PEER_TIMEOUT},       \
	{"any-user", no_argument, NULL, FABRIC_ANY_USER},                     \
	{"port", required_argument, NULL, FABRIC_PORT},                       \
	{"driver", required_argument, NULL, FABRIC_DRIVER},                   \
	{"exposure", required_argument, NULL, FABRIC_EXPOSURE},               \
	{"checksum", no_argument, NULL, FABRIC_CHECKSUM},                     \
	{"retries", required_argument, NULL, FABRIC_RETRIES},                 \
	{"rnr-retries", required_argument, NULL, FABRIC_RNR_RETRIES},         \
	{"tos", required_argument, NULL, FABRIC_TOS},                         \
	{"privileged-port", required_argument, NULL, FABRIC_PRIVILEGED_PORT}, \
	{0}
/* clang-format on */

/** Returns false if @p option, from cli_next(), is none of these. Exits on a wrong value. */
bool fabric_take_option(struct weft_engine_opts *opts, int option, const char *value);

/** By enum weft_wait_mode, ending with NULL. */
extern const char *const wait_mode_names[];

#endif
