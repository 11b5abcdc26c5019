/* The headers of ONC RPC messages (RFC 5531). */
#ifndef APPS_NFS_RPC_H
#define APPS_NFS_RPC_H

#include "nfs/xdr.h"

#define RPC_LEAST_BYTES        8U   /* the XID and the direction */
#define RPC_REPLY_HEADER_BYTES 432U /* with the longest verifier, and a range of versions */
#define RPC_FAILURE_WORDS      6U

#define RPC_VERSION      2U
#define RPC_MSG_ACCEPTED 0U

enum rpc_accept_status {
	RPC_SUCCESS = 0,
	RPC_PROG_UNAVAIL = 1,
	RPC_PROC_UNAVAIL = 3,
	RPC_GARBAGE_ARGS = 4,
	RPC_SYSTEM_ERR = 5,
};

enum rpc_direction {
	RPC_CALL,
	RPC_REPLY,
};

/** All zero if the call is malformed, or if GSS wraps or replaces its body. */
struct rpc_procedure {
	uint32_t program;
	uint32_t version;
	uint32_t number;
};

/** Moves from a call's start to its arguments. */
struct rpc_procedure rpc_read_call(struct xdr *xdr);

/** Whether the call has an RPCSEC_GSS credential, whose signature covers the XID. */
bool rpc_is_signed(struct xdr call);

/** Moves from a reply's start to its results. Returns false if it has none. */
bool rpc_read_reply(struct xdr *xdr);

/** A reply that says SYSTEM_ERR. */
void rpc_write_failure(uint32_t xid, uint32_t words[RPC_FAILURE_WORDS]);

#endif
