/* Parses the headers of ONC RPC messages. */
#include "nfs/rpc.h"

#define RPCSEC_GSS       6U
#define GSS_DATA         0U
#define GSS_SERVICE_NONE 1U

/* Whether RPCSEC_GSS (RFC 2203) wraps the call's body: krb5i, krb5p or a control message. */
static bool gss_hides_body(struct xdr credential)
{
	xdr_skip(&credential, 2 * XDR_UNIT); /* the credential's length and GSS version */
	const uint32_t procedure = xdr_word(&credential);

	xdr_skip(&credential, XDR_UNIT);
	return procedure != GSS_DATA || xdr_word(&credential) != GSS_SERVICE_NONE;
}

struct rpc_procedure rpc_read_call(struct xdr *xdr)
{
	struct rpc_procedure procedure;

	xdr_skip(xdr, RPC_MIN_BYTES);
	const uint32_t version = xdr_word(xdr);

	procedure.program = xdr_word(xdr);
	procedure.version = xdr_word(xdr);
	procedure.number = xdr_word(xdr);
	const bool hidden = xdr_word(xdr) == RPCSEC_GSS && gss_hides_body(*xdr);

	xdr_skip_opaque(xdr);
	xdr_skip(xdr, XDR_UNIT); /* the verifier's flavour */
	xdr_skip_opaque(xdr);
	return version != RPC_VERSION || hidden || xdr->failed ? (struct rpc_procedure){0}
	                                                       : procedure;
}

bool rpc_is_signed(struct xdr call)
{
	xdr_skip(&call, RPC_MIN_BYTES + 4 * XDR_UNIT);
	return xdr_word(&call) == RPCSEC_GSS;
}

bool rpc_read_reply(struct xdr *xdr)
{
	xdr_skip(xdr, RPC_MIN_BYTES);
	if (xdr_word(xdr) != RPC_MSG_ACCEPTED)
		return false;
	xdr_skip(xdr, XDR_UNIT);
	xdr_skip_opaque(xdr);
	return xdr_word(xdr) == RPC_SUCCESS && !xdr->failed;
}
