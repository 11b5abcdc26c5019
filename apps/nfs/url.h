/* Where the gateway listens, and where its server is. */
#ifndef APPS_NFS_URL_H
#define APPS_NFS_URL_H

#include "common/listener.h"

#include <sys/socket.h>

enum scheme {
	SCHEME_TCP,
	SCHEME_RDMA,
	SCHEME_SHM,
};

struct url {
	enum scheme scheme;
	char text[NI_MAXHOST + 32]; /* with its port */
	struct address address;
	/* What url_resolve() finds. */
	struct weft_nid nid;
	struct sockaddr_storage socket_address;
	socklen_t socket_length;
};

/** Exits on wrong usage. @p url must stay where it is. @p rdma_port is that scheme's default. */
void url_parse(struct url *url, const char *option, const char *text, uint16_t rdma_port);

int url_resolve(struct url *url, struct weft_error *error);

#endif
