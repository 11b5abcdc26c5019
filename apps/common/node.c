#include "common/node.h"

#include "common/text.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

static bool names_cores(struct eal_args eal)
{
	return eal_args_value(eal, "-l") != NULL || eal_args_value(eal, "-c") != NULL ||
	       eal_args_value(eal, "--lcores") != NULL;
}

/* For --lcores: each of @p workers may run wherever this process may. NULL if memory ran out. */
static char *unpinned_map(uint32_t workers)
{
	const char *separator = "";
	cpu_set_t cores = {0};
	char *map = NULL;
	size_t length;
	FILE *const stream = open_memstream(&map, &length);

	if (stream == NULL)
		return NULL;
	sched_getaffinity(0, sizeof(cores), &cores);
	fprintf(stream, "(0-%u)@(", workers - 1);
	for (size_t core = 0; core < CPU_SETSIZE; core++) {
		if (CPU_ISSET(core, &cores)) {
			fprintf(stream, "%s%zu", separator, core);
			separator = ",";
		}
	}
	fputc(')', stream);
	fclose(stream);
	return map;
}

/* Returns false if memory ran out. */
static bool add_cores(struct node *node)
{
	const char *const cores = weft_config_host(node->file)->cores;
	uint32_t *const workers = &node->fabric.opts.workers;
	const struct eal_args given = node->eal;

	if (names_cores(given))
		*workers = 0;
	if (names_cores(given) || (cores == NULL && *workers <= 1))
		return true;
	node->core_map = cores == NULL ? unpinned_map(*workers) : NULL;
	node->words = calloc(given.count + 2, sizeof(*node->words));
	if (node->words == NULL)
		return false;
	node->words[0] = cores != NULL ? "-l" : "--lcores";
	node->words[1] = cores != NULL ? cores : node->core_map;
	for (uint32_t i = 0; i < given.count; i++)
		node->words[i + 2] = given.words[i];
	node->eal = (struct eal_args){node->words, given.count + 2};
	return node->words[1] != NULL;
}

static bool is_self(const struct fabric *fabric, const struct weft_peer *peer)
{
	for (uint32_t own = 0; own < fabric->opts.nid_count; own++) {
		for (uint32_t rail = 0; rail < WEFT_MAX_RAILS; rail++) {
			if (peer->nids[rail].value == fabric->nids[own].value)
				return true;
		}
	}
	return false;
}

/* Nodes that share a file tell by --nid which of its peers they are. False if memory ran out. */
static bool leave_out_self(struct node *node)
{
	struct weft_engine_opts *const opts = &node->fabric.opts;
	uint32_t kept = 0;

	node->peers = calloc(opts->peer_count + 1, sizeof(*node->peers));
	if (node->peers == NULL)
		return false;
	for (uint32_t i = 0; i < opts->peer_count; i++) {
		if (!is_self(&node->fabric, &opts->peers[i]))
			node->peers[kept++] = opts->peers[i];
	}
	opts->peers = node->peers;
	opts->peer_count = kept;
	return true;
}

static int read_file(struct node *node, const char *path, struct weft_error *error)
{
	struct weft_engine_opts opts = {.size = sizeof(opts)};
	const int rc = weft_config_load(path, &node->file, error);
	const char *note;

	if (rc < 0)
		return rc == -EINVAL || rc == -EFBIG ? EXIT_USAGE : EXIT_FAILURE;
	if (weft_config_engine_opts(node->file, &opts) < 0)
		return explain(error, EXIT_USAGE,
		               "%s has settings that are newer than this program; upgrade it",
		               path);
	for (uint32_t i = 0; (note = weft_config_note(node->file, i)) != NULL; i++)
		say("%s", note);
	fabric_underlay(&node->fabric, &opts);
	if (!add_cores(node) || !leave_out_self(node))
		return explain(error, EXIT_FAILURE, "out of memory; free some");
	return EXIT_SUCCESS;
}

int node_open(struct node *node, const char *path, struct eal_args eal, const struct fabric *flags,
              struct weft_error *error)
{
	*node = (struct node){.fabric = *flags, .eal = eal};
	const int status = path != NULL ? read_file(node, path, error) : EXIT_SUCCESS;

	node->fabric.opts.size = sizeof(node->fabric.opts);
	if (node->fabric.opts.nid_count == 0)
		fabric_take_option(&node->fabric, FABRIC_NID, NODE_DEFAULT_NID);
	return status;
}

int node_check(const struct node *node, struct weft_error *error)
{
	const struct weft_engine_opts opts = fabric_engine_opts(&node->fabric);
	const int rc = weft_config_check(&opts, error);

	if (rc == 0)
		return EXIT_SUCCESS;
	return rc == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
}

void node_close(struct node *node)
{
	free(node->peers);
	free(node->core_map);
	free(node->words);
	weft_config_free(node->file);
}
