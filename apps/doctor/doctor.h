/* weftctl doctor: whether this host suits a node, and what the node will need. It starts no EAL. */
#ifndef APPS_DOCTOR_DOCTOR_H
#define APPS_DOCTOR_DOCTOR_H

#include "common/cli.h"
#include "common/fabric.h"

#include <jansson.h>
#include <stdbool.h>

#define DOCTOR_HELP                                                                                \
	"Doctor\n"                                                                                 \
	"  --config FILE     the node to judge the host for; EAL and fabric options override it\n" \
	"  --peers N         estimate the memory for N peers (default: 64)\n"                      \
	"  --root DIR        read /proc, /sys and /dev under DIR\n"

/* All zero is the default. */
struct doctor_options {
	const char *config;
	const char *root;
	uint32_t peers;
};

enum doctor_option {
	DOCTOR_CONFIG = 3 * CLI_FIRST_OPTION, /* above the fabric's */
	DOCTOR_PEERS,
	DOCTOR_ROOT,
};

/** Lines of a table for cli_next(). */
/* clang-format off */
#define DOCTOR_OPTIONS                                      \
	{"config", required_argument, NULL, DOCTOR_CONFIG}, \
	{"peers", required_argument, NULL, DOCTOR_PEERS},   \
	{"root", required_argument, NULL, DOCTOR_ROOT}
/* clang-format on */

/** Returns false if @p option, from cli_next(), is none of these. Exits on a wrong value. */
bool doctor_take_option(struct doctor_options *options, int option, const char *value);

/**
 * Returns an exit status, and explains any but EXIT_SUCCESS in @p error. @p answer, an object to
 * print under "doctor", is set also with EXIT_FAILURE if that is because a check failed. Its
 * strings are sentences and commands, which YAML must quote.
 */
int doctor_examine(const struct doctor_options *options, struct eal_args eal,
                   const struct fabric *fabric, json_t **answer, struct weft_error *error);

#endif
