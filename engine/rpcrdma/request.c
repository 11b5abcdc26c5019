/* A peer's call: checked, fetched and put together, and handed to the host. */
#include "engine/rpcrdma/request.h"

int responder_init(struct responder *responder, uint32_t credits)
{
	list_init(&responder->arrived);
	list_init(&responder->pulling);
	list_init(&responder->replying);
	responder->credits = credits;
	return slab_init(&responder->requests, 2 * credits,
	                 ROUND_UP(sizeof(struct request), CACHE_LINE));
}

void request_release(struct request *request)
{
	struct weft_rpcrdma_conn *conn = request->public.conn;

	while (request->buffer_count) {
		const struct iovec *buffer = &request->buffers[--request->buffer_count];

		conn->responder.buffer_bytes -= pool_buffer_bytes((uint32_t)buffer->iov_len);
		pool_free(&conn->worker->buffers, buffer->iov_base);
	}
	request->public.iov_count = 0;
}

void request_free(struct request *request)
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
	conn_retire(conn);
}

void weft_rpcrdma_release(struct weft_rpcrdma_request *request)
{
	request_release(request_of(request));
	conn_pump(request->conn);
}

void weft_rpcrdma_drop(struct weft_rpcrdma_request *request)
{
	struct weft_rpcrdma_conn *conn = request->conn;

	request_free(request_of(request));
	conn_pump(conn);
}

/* ---- Putting it together ---- */

static const struct chunk *base_chunk(const struct rdma_header *header)
{
	return header->read_count && header->reads[0].position == 0 ? header->reads : NULL;
}

/* The length of the rebuilt call, or zero if its chunks have no place in it. */
static uint32_t measure(const struct rdma_header *header, uint32_t base_length)
{
	const struct chunk *chunk = header->reads + (base_chunk(header) != NULL);
	uint32_t length = base_length;
	uint32_t end = RPC_LEAST_BYTES;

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

static void append(struct request *request, struct span span)
{
	while (span.length) {
		const uint32_t length = span_first(&span);

		request->iov[request->public.iov_count++] = (struct iovec){span.base, length};
		span_advance(&span, length);
	}
}

/* The buffers are in the order of the chunks, so the base's come first. */
static void assemble(struct request *request)
{
	const struct rdma_header *header = &request->header;
	const struct chunk *chunk = header->reads;
	const struct iovec *buffer = request->buffers;
	struct span base = span_of(request->bytes, request->base_length);
	uint32_t position = 0;

	if (base_chunk(header)) {
		base = span_of_iov(buffer, request->base_length);
		buffer += span_contiguous(&base) ? 1 : BASE_BUFFERS;
		request->moves[request->move_count++] = (struct move){base, chunk++, 0};
	}
	for (; chunk < header->reads + header->read_count; chunk++) {
		const uint32_t padded = xdr_padded(chunk->length);

		if (!padded)
			continue;
		append(request, span_slice(base, 0, chunk->position - position));
		span_advance(&base, chunk->position - position);
		append(request, span_of(buffer->iov_base, padded));
		memset((uint8_t *)buffer->iov_base + chunk->length, 0, padded - chunk->length);
		request->moves[request->move_count++] =
			(struct move){span_of(buffer->iov_base, chunk->length), chunk, 0};
		position = chunk->position + padded;
		buffer++;
	}
	append(request, base);
}

/* Of a request that was given no buffer for @p length. */
static COLD int give_buffers_back(struct request *request, uint32_t length)
{
	struct weft_worker *worker = request->public.conn->worker;
	uint32_t alike = 1;

	for (uint32_t i = 0; i < request->buffer_count; i++)
		alike += pool_buffer_bytes((uint32_t)request->buffers[i].iov_len) ==
		         pool_buffer_bytes(length);
	request_release(request);
	worker->stats.buffer_stalls++;
	return pool_may_ever_give(&worker->buffers, alike, length) ? -EAGAIN : -ENOBUFS;
}

/* All of them or none: two requests that each had half would wait for each other. */
static int take_buffers(struct request *request)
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
				return give_buffers_back(request, (uint32_t)buffer->iov_len);
			request->buffer_count++;
			conn->responder.buffer_bytes +=
				pool_buffer_bytes((uint32_t)buffer->iov_len);
			left -= (uint32_t)buffer->iov_len;
		}
	}
	return 0;
}

/* ---- Handing it over ---- */

static void deliver(struct thread_msg *msg, struct reactor *here)
{
	struct request *request = CONTAINER_OF(msg, struct request, msg);
	const struct weft_rpcrdma_conn *conn = request->public.conn;

	(void)here;
	if (!request_is_live(request)) {
		request_free(request);
		return;
	}
	conn_count_callback(conn);
	conn->opts.on_request(&request->public, conn->opts.arg);
}

static void refuse(struct request *request, enum rdma_error error, const char *what)
{
	struct weft_worker *worker = request->public.conn->worker;

	worker->stats.protocol_errors++;
	REACTOR_LOG(&worker->reactor, WEFT_LOG_WARNING, "refused an RPC from %s: %s",
	            NID_TEXT(request->public.conn->opts.nid), what);
	reply_with_error(request, error);
}

static void hand_over(struct request *request)
{
	const struct span call = span_of_iov(request->iov, request->public.length);
	uint32_t xid;

	if (rpc_read_start(&call, RPC_CALL, &xid) && xid == request->public.xid)
		reactor_defer(&request->public.conn->worker->reactor, &request->msg, deliver);
	else
		refuse(request, ERR_CHUNK, "it is not the call that its header names");
}

/* ---- Moving ---- */

static struct qp_progress post(struct request *request, const struct move *move)
{
	const struct weft_rpcrdma_conn *conn = request->public.conn;
	const struct segment *segment = &request->header.segments[move->chunk->first];
	uint32_t at = move->at;

	while (at >= segment->length)
		at -= segment++->length;

	const struct span local =
		span_slice(move->local, 0, MIN_OF(move->local.length, segment->length - at));
	struct qp_window remote = {.key = segment->handle, .addr = segment->offset};

	if (conn->driver->caps.wide_keys) {
		remote.key |= remote.addr >> WIDE_KEY_SHIFT << 32;
		remote.addr %= UINT64_C(1) << WIDE_KEY_SHIFT;
	}
	remote.addr += at;
	return request->answered ? conn->driver->data.write(conn->qp, &local, remote, request)
	                         : conn->driver->data.read(conn->qp, &local, remote, request);
}

bool request_post_moves(struct request *request)
{
	struct weft_rpcrdma_conn *conn = request->public.conn;

	for (; request->moves_posted < request->move_count; request->moves_posted++) {
		struct move *move = &request->moves[request->moves_posted];

		while (move->chunk && move->local.length) {
			const struct qp_progress progress = post(request, move);

			if (progress.bytes == -ECANCELED)
				conn_break(conn, -ECONNRESET);
			else if (progress.bytes < 0)
				conn_violated(conn, "it offered a chunk that cannot be used");
			if (progress.bytes <= 0)
				return false;
			span_advance(&move->local, (uint32_t)progress.bytes);
			move->at += (uint32_t)progress.bytes;
			request->transfers += progress.pending;
			conn->responder.transfers += progress.pending;
			conn->silent_ticks = 0;
		}
	}
	return true;
}

static void settle(struct request *request)
{
	if (request->transfers || list_linked(&request->link))
		return;
	if (request->answered)
		reply_finish(request);
	else if (request_is_live(request))
		hand_over(request);
	else
		request_free(request);
}

void responder_take_moved(const struct qp_event *event)
{
	struct request *request = event->context;

	request->transfers--;
	request->public.conn->responder.transfers--;
	if (event->status) {
		request->status = -ECONNRESET;
		conn_break(request->public.conn, -ECONNRESET);
	}
	settle(request);
}

static bool start_pulling(struct responder *responder)
{
	struct request *request = LIST_FIRST_OF(&responder->arrived, struct request, link);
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

void responder_pump(struct weft_rpcrdma_conn *conn)
{
	struct responder *responder = &conn->responder;

	/* Replies first: they give memory back. So does a call that is refused once fetched. */
	replies_pump(conn);
	while (conn->state == CONN_OPEN) {
		while (!list_empty(&responder->arrived) && start_pulling(responder))
			continue;
		if (list_empty(&responder->pulling))
			return;

		struct request *request = LIST_FIRST_OF(&responder->pulling, struct request, link);

		if (!request_post_moves(request))
			return;
		list_remove(&request->link);
		settle(request);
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
			settle(CONTAINER_OF(node, struct request, link));
		}
	}
	responder->unanswered = 0;
}

/* ---- Arriving ---- */

static struct request *request_new(struct weft_rpcrdma_conn *conn, const struct rdma_header *header)
{
	struct responder *responder = &conn->responder;
	struct request *request;

	if (responder->unanswered == responder->credits) {
		conn_violated(conn, "it has more calls open than it has credits");
		return NULL;
	}
	/* The host still holds requests of earlier connections. */
	request = slab_take(&responder->requests);
	if (!request) {
		conn_break(conn, -ENOBUFS);
		return NULL;
	}
	responder->unanswered++;
	memset(request, 0, offsetof(struct request, buffers));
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

/* Linux shares a key among its calls, for padding, but never offers that one alone. */
static void choose_invalidation(struct request *request)
{
	const struct rdma_header *header = &request->header;

	if (!request->public.conn->terms.invalidation || !header->segment_count)
		return;
	request->invalidated = header->segments[0].handle;
	request->invalidates = true;
	for (uint32_t i = 1; i < header->segment_count; i++)
		request->invalidates &= header->segments[i].handle == request->invalidated;
}

static bool admit(struct request *request, const struct span *body)
{
	const struct rdma_header *header = &request->header;
	const struct chunk *base = base_chunk(header);

	if ((header->type == RDMA_NOMSG) != (base != NULL) || header_sinks_overlap(header) ||
	    (request->public.conn->dialled && header_has_chunks(header)))
		return false;
	request->base_length = base ? base->length : body->length;
	request->public.length = measure(header, request->base_length);
	if (!base)
		span_read(request->bytes, body);
	choose_invalidation(request);
	return request->public.length;
}

void responder_take_call(struct weft_rpcrdma_conn *conn, const struct rdma_header *header,
                         const struct span *body)
{
	struct request *request = request_new(conn, header);

	if (!request)
		return;
	if (header->version != RPCRDMA_VERSION) {
		refuse(request, ERR_VERS, "it is not of RPC-over-RDMA version 1");
	} else if (!body || !admit(request, body)) {
		refuse(request, ERR_CHUNK, "its chunk lists are malformed, or past a limit");
	} else if (!conn->opts.on_request) {
		conn->worker->stats.dropped++;
		request_free(request);
	} else if (header->read_count || conn->state != CONN_OPEN) {
		list_append(&conn->responder.arrived, &request->link);
	} else {
		assemble(request);
		hand_over(request);
	}
}
