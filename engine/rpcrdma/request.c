/*
 * An incoming call: its header is checked, its read chunks are fetched, and the reassembled message
 * is passed to the application.
 */
#include "engine/rpcrdma/request.h"

int responder_init(struct responder *responder, uint32_t credits)
{
	list_init(&responder->arrived);
	list_init(&responder->pulling);
	list_init(&responder->replying);
	responder->credits = credits;
	return slab_init(&responder->requests, 2 * credits,
	                 ROUND_UP(sizeof(struct rdma_request), CACHE_LINE));
}

void request_release(struct rdma_request *request)
{
	struct weft_rpcrdma_conn *conn = request->public.conn;

	while (request->buffer_count) {
		const struct iovec *buffer = &request->buffers[--request->buffer_count];

		conn->responder.buffer_bytes -= pool_buffer_bytes((uint32_t)buffer->iov_len);
		pool_free(&conn->worker->buffers, buffer->iov_base);
	}
	request->public.iov_count = 0;
}

void request_free(struct rdma_request *request)
{
	struct weft_rpcrdma_conn *conn = request->public.conn;

	mem_ref_release(&conn->worker->mem_refs, &request->mem_refs);
	request_release(request);
	list_remove(&request->link);
	if (request->sent)
		conn->responder.finishing--;
	else if (request_is_live(request))
		conn->responder.unanswered--;
	slab_give(&conn->responder.requests, request);
	rpcrdma_free_if_done(conn);
}

void weft_rpcrdma_release(struct weft_rpcrdma_request *request)
{
	request_release(request_of(request));
	rpcrdma_progress(request->conn);
}

void weft_rpcrdma_drop(struct weft_rpcrdma_request *request)
{
	struct weft_rpcrdma_conn *conn = request->conn;

	request_free(request_of(request));
	rpcrdma_progress(conn);
}

/* ---- Reassembly ---- */

static const struct chunk *base_chunk(const struct rdma_header *header)
{
	return header->read_count && header->reads[0].position == 0 ? header->reads : NULL;
}

/* The length of the reassembled call, or zero if a chunk's position or a length is invalid. */
static uint32_t call_length(const struct rdma_header *header, uint32_t base_length)
{
	const struct chunk *chunk = header->reads + (base_chunk(header) != NULL);
	uint32_t length = base_length;
	uint32_t end = RPC_MIN_BYTES;

	if (length < end || length % XDR_UNIT || length > WEFT_RPCRDMA_MAX_MESSAGE)
		return 0;
	for (; chunk < header->reads + header->read_count; chunk++) {
		if (chunk->position < end || chunk->position > length ||
		    chunk->position % XDR_UNIT || chunk->length > WEFT_MAX_MESSAGE)
			return 0;
		end = chunk->position + xdr_padded(chunk->length);
		length += xdr_padded(chunk->length);
	}
	return length <= WEFT_RPCRDMA_MAX_MESSAGE ? length : 0;
}

static void append(struct rdma_request *request, struct span span)
{
	while (span.length) {
		const uint32_t length = span_first(&span);

		request->iov[request->public.iov_count++] = (struct iovec){span.base, length};
		span_advance(&span, length);
	}
}

/*
 * Build the iovec of the reassembled call, and the list of READs that fill it. The buffers are in
 * chunk order, so those of the base come first.
 */
static void assemble(struct rdma_request *request)
{
	const struct rdma_header *header = &request->header;
	const struct chunk *chunk = header->reads;
	const struct iovec *buffer = request->buffers;
	struct span base = span_of(request->bytes, request->base_length);
	uint32_t position = 0;

	if (base_chunk(header)) {
		base = span_of_iov(buffer, request->base_length);
		buffer += span_contiguous(&base) ? 1 : BASE_BUFFERS;
		request->transfers[request->transfer_count++] = (struct transfer){base, chunk++, 0};
	}
	for (; chunk < header->reads + header->read_count; chunk++) {
		const uint32_t padded = xdr_padded(chunk->length);

		if (!padded)
			continue;
		append(request, span_slice(base, 0, chunk->position - position));
		span_advance(&base, chunk->position - position);
		append(request, span_of(buffer->iov_base, padded));
		memset((uint8_t *)buffer->iov_base + chunk->length, 0, padded - chunk->length);
		request->transfers[request->transfer_count++] =
			(struct transfer){span_of(buffer->iov_base, chunk->length), chunk, 0};
		position = chunk->position + padded;
		buffer++;
	}
	append(request, base);
}

/*
 * Release the request's buffers after one of @p length bytes could not be allocated. Returns
 * -EAGAIN, or -ENOBUFS if the pool can never supply enough of that size.
 */
static COLD int on_alloc_failure(struct rdma_request *request, uint32_t length)
{
	struct weft_worker *worker = request->public.conn->worker;
	uint32_t same_size = 1;

	for (uint32_t i = 0; i < request->buffer_count; i++)
		same_size += pool_buffer_bytes((uint32_t)request->buffers[i].iov_len) ==
		             pool_buffer_bytes(length);
	request_release(request);
	worker->stats.buffer_stalls++;
	return pool_may_ever_give(&worker->buffers, same_size, length) ? -EAGAIN : -ENOBUFS;
}

/* Allocate buffers for all read chunks or none: two requests with half each would deadlock. */
static int take_buffers(struct rdma_request *request)
{
	struct weft_rpcrdma_conn *conn = request->public.conn;
	const struct rdma_header *header = &request->header;

	if (conn->responder.buffer_bytes >= conn->opts.request_max_bytes)
		return -EAGAIN;
	for (uint32_t i = 0; i < header->read_count; i++) {
		for (uint32_t left = xdr_padded(header->reads[i].length); left;) {
			struct iovec *buffer = &request->buffers[request->buffer_count];

			buffer->iov_len = MIN_OF(left, WEFT_MAX_MESSAGE);
			if (pool_alloc(&conn->worker->buffers, buffer->iov_len, &buffer->iov_base))
				return on_alloc_failure(request, (uint32_t)buffer->iov_len);
			request->buffer_count++;
			conn->responder.buffer_bytes +=
				pool_buffer_bytes((uint32_t)buffer->iov_len);
			left -= (uint32_t)buffer->iov_len;
		}
	}
	return 0;
}

/* ---- Delivery to the application ---- */

static void deliver(struct thread_msg *msg, struct reactor *here)
{
	struct rdma_request *request = CONTAINER_OF(msg, struct rdma_request, msg);
	const struct weft_rpcrdma_conn *conn = request->public.conn;

	(void)here;
	if (!request_is_live(request)) {
		request_free(request);
		return;
	}
	worker_count_callback(conn->worker);
	conn->opts.on_request(&request->public, conn->opts.arg);
}

static void refuse(struct rdma_request *request, enum rdma_error error, const char *reason)
{
	struct weft_worker *worker = request->public.conn->worker;

	worker->stats.protocol_errors++;
	REACTOR_LOG(&worker->reactor, WEFT_LOG_WARNING, "refused an RPC from %s: %s",
	            NID_TEXT(request->public.conn->opts.nid), reason);
	reply_with_error(request, error);
}

static void queue_delivery(struct rdma_request *request)
{
	const struct span call = span_of_iov(request->iov, request->public.length);
	uint32_t xid;

	if (rpc_read_start(&call, RPC_CALL, &xid) && xid == request->public.xid)
		reactor_defer(&request->public.conn->worker->reactor, &request->msg, deliver);
	else
		refuse(request, ERR_CHUNK,
		       "its XID or direction does not match its transport header");
}

/* ---- RDMA READs and WRITEs ---- */

static struct qp_progress post_rdma(struct rdma_request *request, const struct transfer *transfer)
{
	const struct weft_rpcrdma_conn *conn = request->public.conn;
	const struct segment *segment = &request->header.segments[transfer->chunk->first];
	uint32_t at = transfer->at;

	while (at >= segment->length)
		at -= segment++->length;

	const struct span local = span_slice(transfer->local, 0,
	                                     MIN_OF(transfer->local.length, segment->length - at));
	struct qp_window remote = {.key = segment->handle, .addr = segment->offset};

	if (conn->driver->caps.wide_keys) {
		remote.key |= remote.addr >> WIDE_KEY_SHIFT << 32;
		remote.addr %= UINT64_C(1) << WIDE_KEY_SHIFT;
	}
	remote.addr += at;
	return request->answered ? conn->driver->data.write(conn->qp, &local, remote, request)
	                         : conn->driver->data.read(conn->qp, &local, remote, request);
}

bool request_post_transfers(struct rdma_request *request)
{
	struct weft_rpcrdma_conn *conn = request->public.conn;

	for (; request->transfers_posted < request->transfer_count; request->transfers_posted++) {
		struct transfer *transfer = &request->transfers[request->transfers_posted];

		while (transfer->chunk && transfer->local.length) {
			const struct qp_progress progress = post_rdma(request, transfer);

			if (progress.bytes == -ECANCELED)
				rpcrdma_disconnect(conn, -ECONNRESET);
			else if (progress.bytes < 0)
				rpcrdma_protocol_error(
					conn,
					"the peer offered a chunk with an invalid key or range");
			if (progress.bytes <= 0)
				return false;
			span_advance(&transfer->local, (uint32_t)progress.bytes);
			transfer->at += (uint32_t)progress.bytes;
			request->rdma_pending += progress.pending;
			conn->responder.rdma_pending += progress.pending;
			conn->silent_ticks = 0;
		}
	}
	return true;
}

/* Once a request has no RDMA left to post or to complete, take it to its next stage. */
static void advance_if_idle(struct rdma_request *request)
{
	if (request->rdma_pending || list_linked(&request->link))
		return;
	if (request->answered)
		reply_finish(request);
	else if (request_is_live(request))
		queue_delivery(request);
	else
		request_free(request);
}

void responder_take_completion(const struct qp_event *event)
{
	struct rdma_request *request = event->context;

	request->rdma_pending--;
	request->public.conn->responder.rdma_pending--;
	if (event->status) {
		request->status = -ECONNRESET;
		rpcrdma_disconnect(request->public.conn, -ECONNRESET);
	}
	advance_if_idle(request);
}

static bool start_pulling(struct responder *responder)
{
	struct rdma_request *request =
		LIST_FIRST_OF(&responder->arrived, struct rdma_request, link);
	const int status = request->header.read_count ? take_buffers(request) : 0;

	if (status == -EAGAIN)
		return false;
	list_remove(&request->link);
	if (status) {
		refuse(request, ERR_CHUNK,
		       "its chunks need more buffers than the pool has; raise pool_max_bytes");
	} else {
		assemble(request);
		list_append(&responder->pulling, &request->link);
	}
	return true;
}

void responder_progress(struct weft_rpcrdma_conn *conn)
{
	struct responder *responder = &conn->responder;

	/* Post replies first, since they free memory that the waiting requests may need. */
	replies_progress(conn);
	while (conn->state == CONN_OPEN) {
		while (!list_empty(&responder->arrived) && start_pulling(responder))
			continue;
		if (list_empty(&responder->pulling))
			return;

		struct rdma_request *request =
			LIST_FIRST_OF(&responder->pulling, struct rdma_request, link);

		if (!request_post_transfers(request))
			return;
		list_remove(&request->link);
		advance_if_idle(request);
	}
}

void responder_reset(struct weft_rpcrdma_conn *conn)
{
	struct responder *responder = &conn->responder;
	struct list *const lists[] = {&responder->arrived, &responder->pulling,
	                              &responder->replying};

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		list_for_each (node, lists[i]) {
			list_remove(node);
			advance_if_idle(CONTAINER_OF(node, struct rdma_request, link));
		}
	}
	responder->unanswered = 0;
}

/* ---- Receiving ---- */

static struct rdma_request *request_new(struct weft_rpcrdma_conn *conn,
                                        const struct rdma_header *header)
{
	struct responder *responder = &conn->responder;
	struct rdma_request *request;

	if (responder->unanswered == responder->credits) {
		rpcrdma_protocol_error(conn, "the peer has more calls open than it has credits");
		return NULL;
	}
	/* This fails only if the application still holds requests from earlier queue pairs. */
	request = slab_take(&responder->requests);
	if (!request) {
		rpcrdma_disconnect(conn, -ENOBUFS);
		return NULL;
	}
	responder->unanswered++;
	memset(request, 0, offsetof(struct rdma_request, buffers));
	request->public = (struct weft_rpcrdma_request){.conn = conn,
	                                                .iov = request->iov,
	                                                .xid = header->xid,
	                                                .write_chunks = header->write_count};
	list_init(&request->link);
	request->epoch = conn->epoch;
	memcpy(&request->header, header,
	       offsetof(struct rdma_header, segments) +
	               header->segment_count * sizeof(struct segment));
	return request;
}

/*
 * Use Send With Invalidate only if all segments have the same key. Linux shares a key for XDR
 * padding between calls, but that is never a call's only key.
 */
static void choose_invalidation(struct rdma_request *request)
{
	const struct rdma_header *header = &request->header;

	if (!request->public.conn->terms.invalidation || !header->segment_count)
		return;
	request->invalidated = header->segments[0].handle;
	request->invalidates = true;
	for (uint32_t i = 1; i < header->segment_count; i++)
		request->invalidates &= header->segments[i].handle == request->invalidated;
}

static bool parse_call(struct rdma_request *request, const struct span *body)
{
	const struct rdma_header *header = &request->header;
	const struct chunk *base = base_chunk(header);

	if ((header->type == RDMA_NOMSG) != (base != NULL) || header_sinks_overlap(header) ||
	    (request->public.conn->is_client && header_has_chunks(header)))
		return false;
	request->base_length = base ? base->length : body->length;
	request->public.length = call_length(header, request->base_length);
	if (!base)
		span_read(request->bytes, body);
	choose_invalidation(request);
	return request->public.length;
}

void responder_take_call(struct weft_rpcrdma_conn *conn, const struct rdma_header *header,
                         const struct span *body)
{
	struct rdma_request *request = request_new(conn, header);

	if (!request)
		return;
	if (header->version != RPCRDMA_VERSION) {
		refuse(request, ERR_VERS, "its RPC-over-RDMA version is not 1");
	} else if (!body || !parse_call(request, body)) {
		refuse(request, ERR_CHUNK, "its chunk lists are malformed or exceed a limit");
	} else if (!conn->opts.on_request) {
		conn->worker->stats.dropped++;
		request_free(request);
	} else if (header->read_count || conn->state != CONN_OPEN) {
		list_append(&conn->responder.arrived, &request->link);
	} else {
		assemble(request);
		queue_delivery(request);
	}
}
