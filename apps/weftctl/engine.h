/* Finding a running engine's control socket, and asking it. Each call returns an exit status. */
#ifndef APPS_WEFTCTL_ENGINE_H
#define APPS_WEFTCTL_ENGINE_H

#include "weftctl/verb.h"

#include <sys/un.h>

struct engine {
	struct sockaddr_un address;
	int pid;
	uint32_t timeout_ms;
};

/** The one that --engine names, or the only one. */
int engine_find(const struct command *command, struct engine *engine, struct weft_error *error);

/**
 * Takes @p request, where NULL means no memory. If some workers gave no answer it fails, and sets
 * @p answer all the same.
 */
int engine_ask(const struct engine *engine, json_t *request, json_t **answer,
               struct weft_error *error);

/** Both. */
int engine_find_and_ask(const struct command *command, json_t *request, json_t **answer,
                        struct weft_error *error);

int engines_list(const struct command *command, json_t **answer, struct weft_error *error);

/* @p self is an engine's answer to "engine", or NULL. */
bool engine_has_nid(const json_t *self, struct weft_nid nid);

#endif
