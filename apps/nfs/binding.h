/* NFS's binding to RPC-over-RDMA (RFC 8267): what goes in chunks, and how long a reply can be. */
#ifndef APPS_NFS_BINDING_H
#define APPS_NFS_BINDING_H

#include "nfs/rpc.h"

#include <weft/rpcrdma.h>

struct call_plan {
	struct rpc_procedure procedure;
	struct weft_rpcrdma_item argument; /* the longest that may go in a read chunk, or zero */
	uint32_t reply_bytes;              /* the longest reply */
	uint32_t result_bytes; /* of a READ that may use the first write chunk, padded; or zero */
	uint32_t rest_bytes;   /* the longest reply without those */
};

/** Whatever is not understood gets room for the longest message. */
struct call_plan binding_plan(struct xdr call);

/**
 * Find the first @p wanted results that belong in write chunks. Returns how many the reply has, or
 * -EBADMSG if it is cut short, or if something unknown stands before one.
 */
int binding_find_results(struct rpc_procedure procedure, struct xdr reply,
                         struct weft_rpcrdma_item *results, uint32_t wanted);

/** Where the first of them belongs, in a reply that lacks its contents. Zero if nowhere. */
struct weft_rpcrdma_item binding_find_gap(struct rpc_procedure procedure, struct xdr reply);

#endif
