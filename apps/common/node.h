/* A node's settings: its configuration file, overridden by the command line. */
#ifndef APPS_COMMON_NODE_H
#define APPS_COMMON_NODE_H

#include "base/cores.h"
#include "common/cli.h"
#include "common/fabric.h"

#include <sched.h>
#include <weft/config.h>

#define NODE_DEFAULT_NID   "1@shm"
#define NODE_CORE_MAP_TEXT (CORES_TEXT + sizeof("(0-4294967295)@()"))

struct node {
	struct weft_config *file; /* NULL without --config */
	struct fabric fabric;
	struct eal_args eal; /* EAL's arguments, from the command line and the file */
	/* the value of -l in `eal`, if that is the only core option; else NULL */
	const char *cores;
	/* `eal` without `cores` and `core_map`, for weftctl export */
	struct eal_args eal_but_cores;
	const char **words;                /* the storage of both lists of arguments */
	char core_map[NODE_CORE_MAP_TEXT]; /* the --lcores value for unpinned workers */
	struct weft_peer *peers;           /* the file's peers, without this node */
};

/**
 * Load the file at @p path, which may be NULL, and apply @p eal and @p flags on top. The file's
 * warnings go to standard error. Returns an exit status, with a message in @p error unless it is
 * EXIT_SUCCESS. Call node_close() even after a failure.
 */
int node_open(struct node *node, const char *path, struct eal_args eal, const struct fabric *flags,
              struct weft_error *error);

/** Validate the combined settings. Returns an exit status, as node_open() does. */
int node_check(const struct node *node, struct weft_error *error);

/** Like node_open(), but for a gateway, which listens on no NID unless it is given one. */
int node_open_gateway(struct node *node, const char *path, struct eal_args eal,
                      const struct fabric *flags, struct weft_error *error);

/**
 * Add and delete the NIDs, routes and peers by which @p to differs from @p from, and wait for the
 * workers to follow. After an error, which is a negative errno, the engine is as it was.
 */
int node_change(struct weft_engine *engine, const struct node *from, const struct node *to,
                struct weft_error *error);

/** Log a line if @p loaded differs from @p started in a setting that node_change() leaves alone. */
void node_note_fixed_settings(const struct node *started, const struct node *loaded);

void node_close(struct node *node);

#endif
