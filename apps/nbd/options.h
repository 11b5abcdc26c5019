/* weft-nbd's command line. */
#ifndef APPS_NBD_OPTIONS_H
#define APPS_NBD_OPTIONS_H

#include "common/allow.h"
#include "common/fabric.h"
#include "common/listener.h"

struct options {
	struct eal_args eal;
	struct fabric fabric;
	struct weft_nid target;
	const char *export_name;
	struct address listen;
	struct allow_list allow; /* the clients that may connect over TCP */
	uint32_t hold_ms;
	uint64_t unflushed_bytes;
};

/** Parse the command line. Exits with EXIT_USAGE if it is wrong. */
void options_parse(struct options *options, int argc, char **argv);

#endif
