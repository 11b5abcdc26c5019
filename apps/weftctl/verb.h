/* What weftctl can be asked to do. A verb is a function, and a line in the table of main.c. */
#ifndef APPS_WEFTCTL_VERB_H
#define APPS_WEFTCTL_VERB_H

#include "common/cli.h"
#include "common/fabric.h"

#include <jansson.h>
#include <stdint.h>
#include <weft/weft.h>

#define MAX_OPERANDS 4U

struct command {
	struct eal_args eal;
	struct fabric fabric;
	uint32_t timeout_ms;
	const char *operands[MAX_OPERANDS]; /* the words after the verb, as many as it takes */
};

/**
 * Returns an exit status. With EXIT_SUCCESS it sets @p answer, which is printed under the verb's
 * name; NULL there means no memory. Any other it explains in @p error.
 */
typedef int verb_fn(const struct command *command, json_t **answer, struct weft_error *error);

verb_fn verb_ping;
verb_fn verb_discover;

#endif
