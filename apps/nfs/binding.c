#include "nfs/binding.h"

#include "nfs/operations.h"
#include "nfs/shape.h"

#include <errno.h>
#include <sys/param.h>

#define NFS_PROGRAM    100003U
#define NFSACL_PROGRAM 100227U
#define NFS4_COMPOUND  1U
#define NFS_OK         0U

static bool is_compound(struct rpc_procedure procedure)
{
	return procedure.program == NFS_PROGRAM && procedure.version == 4 &&
	       procedure.number == NFS4_COMPOUND;
}

/* Of a procedure that is no COMPOUND; NULL if it is not known. */
static const struct operation *operation_of(struct rpc_procedure procedure)
{
	if (procedure.program == NFS_PROGRAM && procedure.version == 3)
		return nfs3_procedure(procedure.number);
	if (procedure.program == NFSACL_PROGRAM && procedure.version == 3)
		return nfsacl3_procedure(procedure.number);
	/* In every program, procedure zero does nothing. */
	return procedure.program != 0 && procedure.number == 0 ? nfs3_procedure(0) : NULL;
}

/* ---- Calls ---- */

struct tally {
	struct weft_rpcrdma_item argument;
	uint64_t rest_bytes;
	uint32_t result_bytes;
	bool chunk_decided; /* a result has had its chance of the write chunk */
};

static void add_operation(struct tally *tally, struct xdr *call, const struct operation *operation)
{
	if (operation == NULL || operation->arguments == NULL) {
		call->failed = true;
		return;
	}
	const struct findings found = shape_walk(call, operation->arguments);
	const bool has_data = operation->result != NULL && strchr(operation->result, 'D') != NULL;

	if (call->failed)
		return;
	if (found.data.length > tally->argument.length && found.data.length <= WEFT_MAX_MESSAGE)
		tally->argument = found.data;
	/* A READLINK asks for no count, so it gets none: Linux 6.1 would misplace its bytes. */
	if (has_data && !tally->chunk_decided && found.asked <= WEFT_MAX_MESSAGE)
		tally->result_bytes = (uint32_t)found.asked;
	else
		tally->rest_bytes += found.asked;
	tally->rest_bytes += 2 * XDR_UNIT + operation->most; /* with its number and status */
	/* The gap for the chunk cannot be found behind an unknown result. */
	tally->chunk_decided |= has_data || operation->result == NULL;
}

static void add_compound(struct tally *tally, struct xdr *call)
{
	const uint32_t start = call->offset;

	/* The reply has a status, the same tag, and a count. */
	xdr_skip_opaque(call);
	xdr_skip(call, XDR_UNIT);
	uint32_t count = xdr_word(call);

	tally->rest_bytes += call->offset - start;
	for (; count > 0 && !call->failed; count--)
		add_operation(tally, call, nfs4_operation(xdr_word(call)));
}

struct call_plan binding_plan(struct xdr call)
{
	const struct rpc_procedure procedure = rpc_read_call(&call);
	struct tally tally = {.rest_bytes = RPC_REPLY_HEADER_BYTES};

	if (is_compound(procedure))
		add_compound(&tally, &call);
	else
		add_operation(&tally, &call, operation_of(procedure));
	const uint64_t rest_bytes = call.failed ? UNBOUNDED : tally.rest_bytes;

	return (struct call_plan){
		.procedure = procedure,
		.argument = tally.argument,
		.reply_bytes = (uint32_t)MIN(rest_bytes + tally.result_bytes, UNBOUNDED),
		.result_bytes = tally.result_bytes,
		.rest_bytes = (uint32_t)MIN(rest_bytes, UNBOUNDED),
	};
}

/* ---- Replies ---- */

/* Returns how many it found. The last of them may lack its contents, if @p reply has failed. */
static uint32_t walk_results(struct rpc_procedure procedure, struct xdr *reply,
                             struct weft_rpcrdma_item *results, uint32_t wanted)
{
	const struct operation *operation = operation_of(procedure);
	const bool compound = is_compound(procedure);
	uint32_t found = 0;
	uint32_t count = 1;

	if (!compound && (operation == NULL || operation->result == NULL || !*operation->result))
		return 0;
	if (!rpc_read_reply(reply))
		return 0;
	if (compound) {
		xdr_skip(reply, XDR_UNIT); /* the last result's status */
		xdr_skip_opaque(reply);
		count = xdr_word(reply);
	}
	for (; count > 0 && found < wanted && !reply->failed; count--) {
		if (compound)
			operation = nfs4_operation(xdr_word(reply));
		if (xdr_word(reply) != NFS_OK)
			break;
		if (operation->result == NULL) {
			reply->failed |= count > 1;
			break;
		}
		const struct weft_rpcrdma_item data = shape_walk(reply, operation->result).data;

		if (data.offset != 0)
			results[found++] = data;
	}
	return found;
}

int binding_find_results(struct rpc_procedure procedure, struct xdr reply,
                         struct weft_rpcrdma_item *results, uint32_t wanted)
{
	const uint32_t found = wanted > 0 ? walk_results(procedure, &reply, results, wanted) : 0;

	return reply.failed ? -EBADMSG : (int)found;
}

struct weft_rpcrdma_item binding_find_gap(struct rpc_procedure procedure, struct xdr reply)
{
	struct weft_rpcrdma_item gap = {0};

	walk_results(procedure, &reply, &gap, 1);
	return gap;
}
