/* The few messages of NLM version 4 and of rpcbind (RFC 1833) that refusing a lock takes. */
#ifndef APPS_NFS_NLM_WIRE_H
#define APPS_NFS_NLM_WIRE_H

#include "nfs/xdr.h"

#define NLM_MAX_COOKIE 1024U

/** A record with its mark, ready to send. */
struct nlm_record {
	uint32_t count;
	uint32_t words[NLM_MAX_COOKIE / XDR_UNIT + 16];
};

/**
 * Answer a call to NLM, or one that asks rpcbind for NLM's port, which is @p port.
 * Returns whether the reply refuses a lock.
 */
bool nlm_write_reply(struct xdr call, uint16_t port, struct nlm_record *reply);

/** A call that registers NLM on TCP at @p port. rpcbind ignores it if another program has. */
void nlm_write_registration(bool ipv6, uint16_t port, struct nlm_record *call);

#endif
