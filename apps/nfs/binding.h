/* The NFS binding of RPC-over-RDMA (RFC 8267): which data goes in chunks, and reply sizes. */
#ifndef APPS_NFS_BINDING_H
#define APPS_NFS_BINDING_H

#include "nfs/rpc.h"

#include <weft/rpcrdma.h>

#define UNBOUNDED WEFT_RPCRDMA_MAX_MESSAGE

/* The chunks and reply buffers that a call needs. */
struct call_plan {
	struct rpc_procedure procedure;
	struct weft_rpcrdma_item argument; /* the longest item eligible for a read chunk, or zero */
	uint32_t reply_bytes;              /* upper bound of the whole reply */
	uint32_t result_bytes; /* padded length of a READ that can use a write chunk, or zero */
	uint32_t rest_bytes;   /* upper bound of the reply without that READ's data */
};

/** Parse a call. If part of it is unknown or malformed, plan for the longest possible reply. */
struct call_plan binding_plan(struct xdr call);

/**
 * Find up to @p wanted items of a reply that belong in write chunks, and return their number.
 * Returns -EBADMSG if the reply is truncated, or a result of unknown format is in the way.
 */
int binding_find_results(struct rpc_procedure procedure, struct xdr reply,
                         struct weft_rpcrdma_item *results, uint32_t wanted);

/** Returns where a write chunk's data belongs in a reply that came without it; zero if nowhere. */
struct weft_rpcrdma_item binding_find_gap(struct rpc_procedure procedure, struct xdr reply);

/*
 * XDR can only be skipped by knowing its structure, so a format string describes each operation's
 * arguments and result:
 *
 *   16       that many bytes
 *   o        an opaque item or a string
 *   b        a bitmap, or another counted array of words
 *   (x|y|z)  a union: a word, then the arm with that number
 *   [x]      a list: x follows each word that is not zero
 *   D        an opaque item whose contents may travel in a chunk
 *   C        a count: a word that limits the bytes of data in the reply
 *   A        a bitmap of requested NFSv4 attributes
 */
struct operation {
	const char *arguments;     /* NULL for an unknown operation */
	const char *result;        /* format of a successful result; NULL if that is unknown */
	uint32_t max_result_bytes; /* upper bound, apart from what C and A items request */
};

/** Look up an operation; never NULL. NFSv3 formats end after the last item that matters here. */
const struct operation *nfs3_procedure(uint32_t number);
const struct operation *nfsacl3_procedure(uint32_t number);
const struct operation *nfs4_operation(uint32_t number);

/* What xdr_walk() has found. */
struct format_info {
	uint64_t requested;            /* reply bytes that the C and A items ask for */
	struct weft_rpcrdma_item data; /* the D item, even if its contents are missing; or zero */
};

/** Skip the data that @p format describes. Sets `xdr->failed` if the data does not match. */
struct format_info xdr_walk(struct xdr *xdr, const char *format);

#endif
