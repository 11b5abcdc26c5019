/* What the files of weftctl share. Each verb is a function and a row in main.c's table. */
#ifndef APPS_WEFTCTL_WEFTCTL_H
#define APPS_WEFTCTL_WEFTCTL_H

#include "common/cli.h"
#include "common/fabric.h"
#include "doctor/doctor.h"

#include <jansson.h>
#include <stdint.h>
#include <sys/un.h>
#include <weft/weft.h>

#define NS_PER_MS 1000000U

/* The parsed command line. An option that was not given is zero or NULL. */
struct command {
	struct eal_args eal;
	struct fabric fabric;
	struct doctor_options doctor;
	const char *operand;
	const char *engine;
	uint32_t timeout_ms;
	bool json;
	bool verbose;
	bool prometheus;
	bool del;
	struct weft_nid nids[WEFT_MAX_RAILS]; /* --nid, for the verbs that ask a running engine */
	uint32_t nid_count;
	const char *net;
	const char *interfaces;
	struct weft_nid prim_nid;
	struct weft_nid gateway;
	uint32_t priority;
	uint64_t interval_ns;
	const char *count;  /* parsed by the verb, since top and fault add have different limits */
	const char *portal; /* parsed by the verb, since zero is a valid portal */
	const char *message;
	struct weft_nid source;
	struct weft_nid dest;
	uint32_t rate;
	uint32_t latency_ms;
};

/*
 * Run a verb. Returns an exit status, with the cause of a failure in @p error. @p answer may be set
 * even on failure; leaving it NULL on success means that memory ran out. main() prints the answer
 * under the verb's key, except that a string is printed as it is and a JSON null not at all.
 */
typedef int verb_fn(const struct command *command, json_t **answer, struct weft_error *error);

/* ping.c */
verb_fn verb_ping;
verb_fn verb_discover;
/* engine.c */
verb_fn verb_engines;
/* show.c */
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

/* ---- engine.c: requests to a running engine. Functions that take `error` return as verbs do. ----
 */

/* A running engine's control socket. */
struct engine {
	struct sockaddr_un address;
	int pid;
	uint32_t timeout_ms;
};

/* Find the engine that --engine names, or without that option the only engine that runs. */
int engine_find(const struct command *command, struct engine *engine, struct weft_error *error);

/*
 * Send @p request, whose reference this consumes, and wait for the answer. If some workers did not
 * reply, the call fails but still sets @p answer to the partial result.
 */
int engine_ask(const struct engine *engine, json_t *request, json_t **answer,
               struct weft_error *error);

/* Call engine_find() and then engine_ask(). */
int engine_find_and_ask(const struct command *command, json_t *request, json_t **answer,
                        struct weft_error *error);

/* Whether @p info, an engine's answer to the request "engine", lists @p nid. It may be NULL. */
bool engine_has_nid(const json_t *info, struct weft_nid nid);

/* ---- names.c: networks, NIDs and routes as text ---- */

/* Parse --net, and return the NID of address zero on that network. Exits on a wrong name. */
struct weft_nid cli_network(const char *text);

/* Convert a NID, a list of NIDs or a route to JSON. They return NULL if memory runs out. */
json_t *nid_json(struct weft_nid nid);
json_t *nids_json(const struct weft_nid *nids, uint32_t count);
json_t *route_json(const struct weft_route *route);

/* Parse the NID in field @p key of @p object. Returns a zero NID if there is none. */
struct weft_nid nid_in(const json_t *object, const char *key);

/* ---- output.c ---- */

/* Print a value. False means that memory ran out; finish_output() reports write errors. */
bool output_yaml(json_t *value);
bool output_json(const json_t *value);

/* Convert YAML that weft_config_format() wrote to JSON. Returns NULL if memory runs out. */
json_t *json_of_yaml(const char *text);

#endif
