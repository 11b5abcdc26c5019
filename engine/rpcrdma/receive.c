/* Telling calls from replies, which share a connection but not their XIDs or their credits. */
#include "engine/rpcrdma/call.h"
#include "engine/rpcrdma/request.h"

/* No reply has a read chunk, and none in the backchannel has any. */
static bool is_backward(const struct weft_rpcrdma_conn *conn, const struct rdma_header *header,
                        const struct span *body)
{
	uint32_t xid;

	if (header->type == RDMA_ERROR)
		return !conn->dialled;
	if (header->type == RDMA_NOMSG)
		return conn->dialled && header->read_count;
	if (conn->dialled)
		return rpc_read_start(body, RPC_CALL, &xid);
	return !header_has_chunks(header) && rpc_read_start(body, RPC_REPLY, &xid);
}

static COLD void take_malformed(struct weft_rpcrdma_conn *conn, const struct rdma_header *header)
{
	if (conn->dialled)
		conn_violated(conn, "its RPC-over-RDMA header is malformed, or of another version");
	else if (header->version == RPCRDMA_VERSION &&
	         (header->type == RDMA_DONE || header->type == RDMA_ERROR))
		conn->worker->stats.dropped++;
	else
		responder_take_call(conn, header, NULL);
}

void conn_receive(struct weft_rpcrdma_conn *conn, const uint8_t *message, uint32_t length)
{
	struct rdma_header header;
	uint32_t header_length;

	if (conn_is_closing(conn))
		return;
	conn->worker->stats.messages_received++;
	if (length < HEADER_FIXED_BYTES || length > INLINE_MOST_BYTES) {
		conn_violated(conn,
		              "a message is too short for a header, or too long to be inline");
		return;
	}
	header_length = header_decode(message, length, &header);
	if (!header_length) {
		take_malformed(conn, &header);
		return;
	}

	const struct span body =
		span_of((void *)(uintptr_t)(message + header_length), length - header_length);

	if (conn->dialled == is_backward(conn, &header, &body))
		responder_take_call(conn, &header, &body);
	else
		requester_take_reply(conn, &header, &body);
}
