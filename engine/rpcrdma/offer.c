/*
 * The chunks of an outgoing call: choosing them, exposing their memory, checking the lengths that
 * the reply returns, and invalidating their keys.
 */
#include "engine/rpcrdma/call.h"

static uint8_t add_offers(struct rdma_call *call, struct span span)
{
	const uint8_t before = call->layout.count;

	while (span.length) {
		const uint32_t length = MIN_OF(span_first(&span), WEFT_MAX_MESSAGE);

		call->offers[call->layout.count++] =
			(struct offer){.call = call, .span = span_of(span.base, length)};
		span_advance(&span, length);
	}
	return (uint8_t)(call->layout.count - before);
}

static void add_chunk(const struct rdma_call *call, struct rdma_header *header, struct chunk *chunk,
                      uint32_t position, uint32_t count)
{
	header_open_chunk(header, chunk, position);
	while (count--) {
		const struct offer *offer = &call->offers[header->segment_count];
		const uint64_t upper_key = offer->window.key >> 32 << WIDE_KEY_SHIFT;

		header_add_segment(header, chunk,
		                   (struct segment){.handle = (uint32_t)offer->window.key,
		                                    .length = offer->span.length,
		                                    .offset = offer->window.addr + upper_key});
	}
}

static void make_header(const struct rdma_call *call, struct rdma_header *header)
{
	const struct layout *layout = &call->layout;

	header_start(header, call->outcome.xid, call->conn->requester.calls.capacity);
	header->type = layout->is_long ? RDMA_NOMSG : RDMA_MSG;
	if (layout->reads)
		add_chunk(call, header, &header->reads[header->read_count++],
		          layout->is_long ? 0 : call->argument.offset, layout->reads);
	if (layout->results)
		add_chunk(call, header, &header->writes[header->write_count++], 0, layout->results);
	header->has_reply = header->segment_count < layout->count;
	if (header->has_reply)
		add_chunk(call, header, &header->reply, 0,
		          (uint32_t)layout->count - header->segment_count);
}

static uint32_t inline_length(const struct rdma_call *call)
{
	if (call->layout.is_long)
		return 0;
	return call->message.length - (call->layout.reads ? xdr_padded(call->argument.length) : 0);
}

/* Lay out the call with the given read chunk. Returns whether the rest fits in a SEND. */
static bool try_layout(struct rdma_call *call, struct span read_chunk, bool is_long)
{
	const struct weft_rpcrdma_conn *conn = call->conn;
	/* An inline reply's header echoes the write chunk. */
	const uint32_t echo_bytes = HEADER_PLAIN_BYTES + (call->result.length ? 6 * XDR_UNIT : 0);
	struct rdma_header header;

	call->layout = (struct layout){.made = true, .is_long = is_long};
	call->layout.reads = add_offers(call, read_chunk);
	call->layout.results = add_offers(call, call->result);
	if (conn->is_client && call->reply.length > conn->terms.receive_bytes - echo_bytes)
		add_offers(call, call->reply);
	make_header(call, &header);
	return header_bytes(&header) + inline_length(call) <= conn->terms.send_bytes;
}

static void choose_layout(struct rdma_call *call)
{
	const struct weft_rpcrdma_item argument = call->argument;

	if (!try_layout(call, span_of(NULL, 0), false) &&
	    !try_layout(call, span_slice(call->message, argument.offset, argument.length), false))
		try_layout(call, call->message, true);
}

/* ---- Exposing ---- */

/* A peer on shared memory can read only shared regions, so copy other memory to a pool buffer. */
static int make_readable(struct offer *offer)
{
	struct weft_worker *worker = offer->call->conn->worker;
	struct region_view view = {0};

	if (region_find(&worker->engine->regions, offer->span.base, offer->span.length, &view) &&
	    view.shared && view.file_offset + view.length <= UINT64_C(1) << WIDE_KEY_SHIFT)
		return 0;
	if (pool_alloc(&worker->buffers, offer->span.length, &offer->copy) != 0) {
		offer->copy = NULL;
		return -EAGAIN;
	}
	span_read(offer->copy, &offer->span);
	offer->span.base = offer->copy;
	return 0;
}

static int open_offer(struct offer *offer, enum key_access access)
{
	const struct weft_rpcrdma_conn *conn = offer->call->conn;
	const struct qp_driver *driver = conn->driver;
	int status = access == KEY_READ && driver->caps.wide_keys ? make_readable(offer) : 0;

	if (!status)
		status = driver->data.expose(conn->qp, &offer->span, access, &offer->window, offer);
	if (status < 0)
		return status == -ENOTSUP ? -EBUSY : status;
	offer->state = status == QP_PENDING ? OFFER_PENDING : OFFER_OPEN;
	return 0;
}

static int open_offers(struct rdma_call *call)
{
	bool pending = false;

	for (uint32_t i = 0; i < call->layout.count; i++) {
		struct offer *offer = &call->offers[i];
		const int status =
			offer->state == OFFER_CLOSED
				? open_offer(offer, i < call->layout.reads ? KEY_READ : KEY_WRITE)
				: 0;

		if (status)
			return status;
		pending |= offer->state == OFFER_PENDING;
	}
	return pending ? -EAGAIN : 0;
}

int call_send(struct rdma_call *call)
{
	struct weft_rpcrdma_conn *conn = call->conn;
	struct rdma_header header;
	int status;

	if (!call->layout.made)
		choose_layout(call);
	status = open_offers(call);
	if (status)
		return status;
	make_header(call, &header);

	const uint32_t header_length = header_bytes(&header);
	const uint32_t length = inline_length(call);
	const uint32_t before = call->layout.reads ? MIN_OF(call->argument.offset, length) : length;
	const struct span head = span_slice(call->message, 0, before);
	const struct span tail = span_slice(call->message, call->message.length - (length - before),
	                                    length - before);
	uint8_t *body = rpcrdma_reserve(conn, &header, header_length, length);

	if (!body)
		return -EAGAIN;
	span_read(body, &head);
	span_read(body + before, &tail);
	conn->driver->data.commit(conn->qp, header_length + length);
	return 0;
}

/* ---- The reply ---- */

/*
 * Whether a chunk in a reply matches the offers: no segment is longer than offered, and they are
 * filled in order, so that the data has no gaps.
 */
static bool is_valid_echo(const struct rdma_header *header, const struct chunk *chunk,
                          const struct offer *offers, uint32_t count)
{
	bool ended = false;

	if (chunk->count > count)
		return false;
	for (uint32_t i = 0; i < chunk->count; i++) {
		const uint32_t length = header->segments[chunk->first + i].length;

		if (length > (ended ? 0 : offers[i].span.length))
			return false;
		ended = length < offers[i].span.length || ended;
	}
	return true;
}

/* Have a driver that uses bounce buffers copy a chunk's data out. Returns the chunk's length. */
static uint32_t collect(const struct rdma_header *header, const struct chunk *chunk,
                        const struct offer *offers)
{
	for (uint32_t i = 0; i < chunk->count; i++) {
		const struct weft_rpcrdma_conn *conn = offers[i].call->conn;

		if (conn->driver->data.collect)
			conn->driver->data.collect(conn->qp, offers[i].window,
			                           header->segments[chunk->first + i].length);
	}
	return chunk->length;
}

const char *call_take_chunks(struct rdma_call *call, const struct rdma_header *header)
{
	static const struct chunk absent;
	const struct layout *layout = &call->layout;
	const struct offer *results = call->offers + layout->reads;
	const struct offer *replies = results + layout->results;
	const struct chunk *result = header->write_count ? header->writes : &absent;
	const struct chunk *reply = header->has_reply ? &header->reply : &absent;

	if (header->read_count || header->write_count > layout->results ||
	    !is_valid_echo(header, result, results, layout->results) ||
	    !is_valid_echo(header, reply, replies,
	                   (uint32_t)(call->offers + layout->count - replies)))
		return "a reply has chunks that its call did not offer";
	if ((header->type == RDMA_NOMSG) != (reply->length > 0))
		return "a reply is both inline and in the reply chunk, or in neither";
	call->outcome.result_length = collect(header, result, results);
	call->outcome.reply_length = collect(header, reply, replies);
	return NULL;
}

bool call_revoke_offers(struct rdma_call *call)
{
	const struct weft_rpcrdma_conn *conn = call->conn;
	bool closed = true;

	for (struct offer *offer = call->offers; offer < call->offers + call->layout.count;
	     offer++) {
		if (offer->state == OFFER_OPEN && conn->state == CONN_OPEN) {
			const int status =
				conn->driver->data.revoke(conn->qp, offer->window, offer);

			offer->state = status == QP_PENDING ? OFFER_PENDING : OFFER_CLOSED;
			call->write_aborted |= status < 0;
		}
		closed &= offer->state == OFFER_CLOSED;
	}
	return closed;
}

void call_free_offers(struct rdma_call *call)
{
	for (uint32_t i = 0; i < call->layout.count; i++)
		if (call->offers[i].copy)
			pool_free(&call->conn->worker->buffers, call->offers[i].copy);
	call->layout = (struct layout){0};
}
