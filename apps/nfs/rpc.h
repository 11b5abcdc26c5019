/* The headers of ONC RPC messages (RFC 5531). */
#ifndef APPS_NFS_RPC_H
#define APPS_NFS_RPC_H

#include "nfs/xdr.h"

#define RPC_MIN_BYTES          8U   /* the XID and the message type */
#define RPC_REPLY_HEADER_BYTES 432U /* upper bound: longest verifier, plus a version range */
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

/** What a call invokes. All zero if the call is malformed, or RPCSEC_GSS wraps its body. */
struct rpc_procedure {
	uint32_t program;
	uint32_t version;
	uint32_t number;
};

/** Parse a call's header, leaving @p xdr at its arguments. */
struct rpc_procedure rpc_read_call(struct xdr *xdr);

/** Whether the call has an RPCSEC_GSS credential, whose signature covers the XID. */
bool rpc_is_signed(struct xdr call);

/** Parse a reply's header, leaving @p xdr at its results. Returns false unless it is a success. */
bool rpc_read_reply(struct xdr *xdr);

#endif
