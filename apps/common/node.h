/* What a node is to be: its configuration file, and the command line on top of that. */
#ifndef APPS_COMMON_NODE_H
#define APPS_COMMON_NODE_H

#include "common/cli.h"
#include "common/fabric.h"

#include <weft/config.h>

#define NODE_DEFAULT_NID "1@shm"

struct node {
	struct weft_config *file; /* or NULL */
	struct fabric fabric;
	struct eal_args eal; /* all that EAL is to get, from the command line and the file */
	const char *cores;   /* the list that `eal` gives to -l, or NULL */
	struct eal_args eal_but_cores; /* without that list, and without `core_map` */
	const char **words;            /* behind both */
	char *core_map;
	struct weft_peer *peers;
};

/**
 * @p path may be NULL. The file's notes go to standard error. Close @p node after a failure too.
 * Returns an exit status, and explains any but EXIT_SUCCESS in @p error.
 */
int node_open(struct node *node, const char *path, struct eal_args eal, const struct fabric *flags,
              struct weft_error *error);

/** Whether the result fits together. Returns as node_open() does. */
int node_check(const struct node *node, struct weft_error *error);

void node_close(struct node *node);

#endif
