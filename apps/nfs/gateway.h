/* The gateway as a whole: its sessions, its counts, and its end. */
#ifndef APPS_NFS_GATEWAY_H
#define APPS_NFS_GATEWAY_H

#include "common/loop.h"
#include "nfs/complaints.h"
#include "nfs/nlm.h"
#include "nfs/options.h"
#include "nfs/ports.h"
#include "nfs/store.h"

#include <sys/queue.h>
#include <weft/rpcrdma.h>

struct session;

struct counts {
	uint64_t calls;
	uint64_t callbacks;
	uint64_t failed;
	uint64_t refused;
};

struct gateway {
	struct loop loop;
	const struct options *options;
	struct store store;
	TAILQ_HEAD(, session) sessions;
	uint32_t clients;
	uint32_t timed; /* sessions that have a deadline */
	struct complaints faults;
	struct complaints strangers; /* apart, so that one who keeps dialling hides no fault */
	struct counts counts;
	struct nlm *nlm;     /* or NULL */
	uint16_t first_port; /* of `ports`, toward a TCP server */
	struct ports ports;
};

/** Close it even if this fails. */
int gateway_open(struct gateway *gateway, const struct options *options, struct weft_error *error);

/** Serve until a signal, and drain. */
int gateway_run(struct gateway *gateway, struct weft_error *error);

void gateway_close(struct gateway *gateway);

/** For connections whose argument is to be a session. */
struct weft_rpcrdma_opts gateway_rdma_opts(const struct gateway *gateway, const struct url *url);

#endif
