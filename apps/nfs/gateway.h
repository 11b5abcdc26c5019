/* The state of weft-nfs as a whole, and its listeners and outgoing sockets. */
#ifndef APPS_NFS_GATEWAY_H
#define APPS_NFS_GATEWAY_H

#include "common/loop.h"
#include "common/reloader.h"
#include "common/text.h"
#include "nfs/message.h"
#include "nfs/options.h"
#include "nfs/ports.h"

#define DIAL_FIRST_PRIVILEGED_PORT (IPPORT_RESERVED - PORT_COUNT)

/* The totals that SIGUSR1 reports. */
struct counts {
	uint64_t calls;
	uint64_t callbacks;
	uint64_t failed;
	uint64_t refused;
};

struct gateway {
	struct loop loop; /* must be first: the loop's hooks cast it to this struct */
	const struct options *options;
	struct access access; /* the rules in force */
	struct reloader reloader;
	struct memory memory;
	uint32_t timed; /* the number of sessions that have a deadline */
	struct counts counts;
	uint16_t first_port; /* the source port that has index 0 in `ports` */
	struct ports ports;
	struct log_limit error_log;
	struct log_limit refusal_log; /* separate, so that refused clients cannot hide errors */
};

/** Returns the options for a session's RDMA connection to or from @p url. */
struct weft_rpcrdma_opts gateway_rdma_opts(const struct gateway *gateway, const struct url *url);

/** Listen for clients on TCP, RDMA or shared memory, as --listen says. */
int gateway_listen(struct gateway *gateway, struct weft_error *error);

/** The reloader's `reload`: apply the file's access rules, also to connected clients. */
bool gateway_reload(void *arg, struct weft_error *error);

/** Accept one TCP client, and start its session if it is allowed. */
void gateway_accept_tcp(struct loop *loop);

/** Returns the first of PORT_COUNT source ports: privileged ones if the process may bind those. */
uint16_t dial_first_port(const struct url *server);

/** Returns a non-blocking socket for connecting to @p server, or a negative errno. */
int dial_open_socket(const struct url *server);

/** Bind @p fd to a source port. Returns zero or a negative errno, such as -EADDRINUSE. */
int dial_bind(int fd, const struct url *server, uint32_t port);

/** Start the process's thread that refuses NFSv3 locks, if one is needed and possible. */
int nlm_start(const struct options *options, struct weft_error *error);

/** Stop the thread of nlm_start(), if it runs. */
void nlm_stop(void);

#endif
