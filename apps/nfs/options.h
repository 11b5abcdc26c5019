/* weft-nfs's command line. */
#ifndef APPS_NFS_OPTIONS_H
#define APPS_NFS_OPTIONS_H

#include "common/allow.h"
#include "common/fabric.h"
#include "nfs/url.h"

struct options {
	struct eal_args eal;
	struct fabric fabric;
	struct url listen;
	struct url server;
	struct allow_list allow;
	uint32_t credits;
	bool any_port;
	bool only_this_host;  /* there was no --allow */
	bool server_is_local; /* it has one of this host's addresses */
};

/** Exits on wrong usage. */
void options_parse(struct options *options, int argc, char **argv);

/** Look up the hosts, and this host's own addresses. */
int options_resolve(struct options *options, struct weft_error *error);

#endif
