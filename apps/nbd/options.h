/* weft-nbd's command line and configuration file. */
#ifndef APPS_NBD_OPTIONS_H
#define APPS_NBD_OPTIONS_H

#include "common/allow.h"
#include "common/fabric.h"
#include "common/listener.h"

/* The command line, which overrides the configuration file. What was not given is zero. */
struct flags {
	const char *config;
	bool check_only;
	struct eal_args eal;
	struct fabric fabric;
	struct address listen;
	struct allow_list allow;
	uint32_t hold_ms;
	uint64_t unflushed_bytes;
	struct weft_nid target; /* the last --target so far */
	uint32_t target_count;
	uint32_t export_count;
	struct weft_nbd_export exports[WEFT_MAX_NBD_EXPORTS];
};

/* A name that NBD clients can ask for. */
struct offer {
	const char *name;
	const char *remote_name;
	struct weft_nid target;
	struct allow_list *allow;  /* NULL if the options' own list applies */
	struct nbd_export *export; /* set by exports_acquire() */
};

/* The command line merged with one load of the configuration file. */
struct options {
	struct node *node;
	struct address listen;
	struct allow_list allow; /* the clients that may connect over TCP */
	uint32_t hold_ms;
	uint64_t unflushed_bytes;
	uint32_t offer_count;
	struct offer offers[WEFT_MAX_NBD_EXPORTS];
};

/** Fill @p flags, which starts as zeros. Exits with EXIT_USAGE on a wrong option. */
void flags_parse(struct flags *flags, int argc, char **argv);

/**
 * Load the file, if there is one, and merge it with @p flags. For a reload, @p started has the
 * options of the start, and otherwise it is NULL. Returns an exit status, with a message unless
 * it is EXIT_SUCCESS. Call options_free() in either case.
 */
int options_load(const struct flags *flags, const struct options *started, struct options **loaded,
                 struct weft_error *error);

/** Free options, which may be NULL. */
void options_free(struct options *options);

static inline bool options_use_tcp(const struct options *options)
{
	return options->listen.path == NULL;
}

/** Whether @p client may use @p offer, which is one of @p options. */
static inline bool offer_admits(const struct options *options, const struct offer *offer,
                                const struct client *client)
{
	return !options_use_tcp(options) ||
	       allow_has(offer->allow != NULL ? offer->allow : &options->allow, client);
}

#endif
