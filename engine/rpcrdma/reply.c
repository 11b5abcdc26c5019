/*
 * Replies to incoming calls. Results are written to their write chunks, and the rest of the message
 * goes inline or to the reply chunk.
 */
#include "engine/abi/sized.h"
#include "engine/rpcrdma/request.h"

static void run_callback(struct thread_msg *msg, struct reactor *here)
{
	struct rdma_request *request = CONTAINER_OF(msg, struct rdma_request, msg);
	struct weft_rpcrdma_conn *conn = request->public.conn;
	weft_rpcrdma_sent_fn *const done = request->done;
	void *const arg = request->arg;
	const int status = request->sent ? request->status : -ECONNRESET;

	(void)here;
	request_free(request);
	rpcrdma_progress(conn);
	worker_count_callback(conn->worker);
	done(status, arg);
}

void reply_finish(struct rdma_request *request)
{
	if (request->done)
		reactor_defer(&request->public.conn->worker->reactor, &request->msg, run_callback);
	else
		request_free(request);
}

/* ---- Sending ---- */

static bool send_reply(struct rdma_request *request)
{
	struct weft_rpcrdma_conn *conn = request->public.conn;
	const struct transfer *end = request->transfers + request->transfer_count;
	const uint32_t header_length = header_bytes(&request->header);
	uint32_t length = 0;
	uint8_t *body;

	for (const struct transfer *transfer = request->transfers; transfer < end; transfer++)
		length += transfer->local.length;
	body = rpcrdma_reserve(conn, &request->header, header_length, length);
	if (!body)
		return false;
	for (const struct transfer *transfer = request->transfers; transfer < end; transfer++)
		if (!transfer->chunk)
			span_read(body + transfer->at, &transfer->local);
	if (request->invalidates)
		conn->driver->data.commit_revoking(conn->qp, header_length + length,
		                                   request->invalidated);
	else
		conn->driver->data.commit(conn->qp, header_length + length);
	return true;
}

void replies_progress(struct weft_rpcrdma_conn *conn)
{
	struct responder *responder = &conn->responder;

	while (!list_empty(&responder->replying) && conn->state == CONN_OPEN &&
	       responder->finishing < responder->credits) {
		struct rdma_request *request =
			LIST_FIRST_OF(&responder->replying, struct rdma_request, link);

		if (!request_post_transfers(request) || !send_reply(request))
			return;
		list_remove(&request->link);
		request->sent = true;
		responder->unanswered--;
		responder->finishing++;
		conn->silent_ticks = 0;
		if (!request->rdma_pending)
			reply_finish(request);
	}
}

/* ---- Planning ---- */

static void start_answer(struct rdma_request *request)
{
	struct rdma_header *header = &request->header;

	request_release(request);
	request->answered = true;
	request->transfer_count = request->transfers_posted = 0;
	header->credits =
		MIN_OF(MAX_OF(header->credits, 1U), request->public.conn->responder.credits);
	header->read_count = 0;
}

static void queue_answer(struct rdma_request *request)
{
	if (request_is_live(request))
		list_append(&request->public.conn->responder.replying, &request->link);
	else
		reply_finish(request);
}

void reply_with_error(struct rdma_request *request, enum rdma_error error)
{
	start_answer(request);
	request->header.type = RDMA_ERROR;
	request->header.error = error;
	request->invalidates = false;
	queue_answer(request);
}

/* Spread @p length bytes over a chunk's segments in order. Returns false if they do not fit. */
static bool set_segment_lengths(struct rdma_header *header, const struct chunk *chunk,
                                uint32_t length)
{
	for (uint32_t i = 0; i < chunk->count; i++) {
		struct segment *segment = &header->segments[chunk->first + i];

		segment->length = MIN_OF(segment->length, length);
		length -= segment->length;
	}
	return length == 0;
}

/*
 * Split the reply into transfers, and set its header. Returns false if the peer's chunks are too
 * small. Transfers at even indices are the parts of the message around the results.
 */
static bool plan_transfers(struct rdma_request *request, const struct span *message,
                           const struct weft_rpcrdma_item *results)
{
	struct rdma_header *header = &request->header;
	uint32_t from = 0; /* the offset in the message after the last result */
	uint32_t rest = 0; /* the length of the message without its results */
	bool fits = true;

	for (uint32_t i = 0; i < header->write_count; i++) {
		const struct weft_rpcrdma_item result = results[i];

		/* A write chunk with no segments asks for its result to be sent inline. */
		if (!header->writes[i].count)
			continue;
		fits &= set_segment_lengths(header, &header->writes[i], result.length);
		if (!result.length)
			continue;
		request->transfers[request->transfer_count++] = (struct transfer){
			span_slice(*message, from, result.offset - from), NULL, rest};
		request->transfers[request->transfer_count++] = (struct transfer){
			span_slice(*message, result.offset, result.length), &header->writes[i], 0};
		rest += result.offset - from;
		from = result.offset + xdr_padded(result.length);
	}
	request->transfers[request->transfer_count++] =
		(struct transfer){span_slice(*message, from, message->length - from), NULL, rest};
	rest += message->length - from;

	const uint32_t room = request->public.conn->terms.send_bytes;
	const bool is_short = header_bytes(header) + rest <= room;

	header->type = is_short ? RDMA_MSG : RDMA_NOMSG;
	for (uint32_t i = 0; i < request->transfer_count && !is_short; i += 2)
		request->transfers[i].chunk = &header->reply;
	return fits && header_bytes(header) <= room &&
	       (header->has_reply ? set_segment_lengths(header, &header->reply, is_short ? 0 : rest)
	                          : is_short);
}

/* Check and copy the application's result items, at most one for each write chunk. */
static int read_results(const struct weft_rpcrdma_reply *reply, uint32_t chunks, uint32_t length,
                        struct weft_rpcrdma_item *results)
{
	uint32_t end = RPC_MIN_BYTES;

	if (reply->result_count && !reply->results)
		return -EINVAL;
	for (uint32_t i = 0; i < MIN_OF(reply->result_count, chunks); i++) {
		const int status = item_check(reply->results[i], end, length);

		if (status)
			return status;
		results[i] = reply->results[i];
		if (results[i].length)
			end = results[i].offset + xdr_padded(results[i].length);
	}
	return 0;
}

int weft_rpcrdma_answer(struct weft_rpcrdma_request *public, const struct weft_rpcrdma_reply *given)
{
	struct weft_rpcrdma_item results[WEFT_RPCRDMA_MAX_CHUNKS] = {0};
	struct weft_rpcrdma_conn *conn = public->conn;
	struct rdma_request *request = request_of(public);
	struct weft_rpcrdma_reply reply;
	struct span message;
	uint32_t xid;
	int status = SIZED_READ(&reply, given);

	if (!status && reply.reserved)
		status = -E2BIG;
	if (!status)
		status = message_read(reply.iov, reply.iov_count, request->reply_iov, &message);
	if (!status)
		status = read_results(&reply, request->header.write_count, message.length, results);
	if (status)
		return status;
	if (!rpc_read_start(&message, RPC_REPLY, &xid) || xid != request->header.xid)
		return -EINVAL;
	mem_ref_add(&conn->worker->mem_refs, &request->mem_refs, &message);
	request->done = reply.done;
	request->arg = reply.arg;
	start_answer(request);
	if (plan_transfers(request, &message, results)) {
		queue_answer(request);
	} else {
		request->status = -EMSGSIZE;
		reply_with_error(request, ERR_CHUNK);
	}
	rpcrdma_progress(conn);
	return 0;
}

void weft_rpcrdma_refuse(struct weft_rpcrdma_request *request)
{
	struct weft_rpcrdma_conn *conn = request->conn;

	reply_with_error(request_of(request), ERR_CHUNK);
	rpcrdma_progress(conn);
}
