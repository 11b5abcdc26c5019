/*
 * The calls by which a service pulls, pushes and replies. They check their arguments against fields
 * of the request that never change, so that any thread can make them.
 */
#include <stdlib.h>

#include "engine/abi/iov.h"
#include "engine/abi/sized.h"
#include "engine/rpc/server.h"

static void post(struct rpc_transfer *transfer)
{
	struct rpc_server *server = transfer->request->server;

	transfer->next_posted = server->posted_transfers;
	while (!atomic_compare_exchange_weak(&server->posted_transfers, &transfer->next_posted,
	                                     transfer))
		continue;
	reactor_signal(&server->worker->reactor, SIGNAL_SERVICES);
}

void server_start_posted(struct rpc_server *server)
{
	struct rpc_transfer *oldest = NULL;
	struct rpc_transfer *next;

	for (struct rpc_transfer *at = atomic_exchange(&server->posted_transfers, NULL); at;
	     at = next) {
		next = at->next_posted;
		at->next_posted = oldest;
		oldest = at;
	}
	for (; oldest; oldest = next) {
		next = oldest->next_posted;
		transfer_start(oldest);
	}
}

static ALWAYS_INLINE void submit(struct rpc_transfer *transfer, struct rpc_request *request,
                                 enum transfer_kind kind, const struct weft_transfer *given)
{
	transfer->request = request;
	transfer->kind = kind;
	transfer->offset = (uint32_t)given->offset;
	transfer->iov = given->iov;
	transfer->iov_count = given->iov_count;
	transfer->done = given->done;
	transfer->arg = given->arg;
	if (given->flags & WEFT_TRANSFER_ANY_THREAD)
		post(transfer);
	else
		transfer_start(transfer);
}

static int read_transfer(const struct weft_transfer *theirs, struct weft_transfer *given,
                         uint32_t known_flags)
{
	const int status = SIZED_READ(given, theirs);

	if (status || given->reserved)
		return status ? status : -E2BIG;
	return given->flags & ~known_flags ? -EINVAL : 0;
}

static ALWAYS_INLINE int find_memory(const struct weft_transfer *given, struct span *memory)
{
	return span_from_args(given->addr, given->length, given->iov, given->iov_count,
	                      WEFT_MAX_TRANSFER, memory);
}

/* ---- Pulls and pushes ---- */

static int start_range(struct rpc_request *request, enum transfer_kind kind,
                       const struct weft_transfer *given)
{
	const struct weft_request *public = &request->public;
	const uint32_t whole = kind == TRANSFER_PUSH ? public->reply_room : public->data_length;
	struct rpc_transfer *transfer;
	struct span memory;
	const int status = find_memory(given, &memory);

	if (status || (kind != TRANSFER_PUSH && !given->done))
		return status ? status : -EINVAL;
	if (given->offset > whole || memory.length > whole - given->offset)
		return -ERANGE;
	if (caller_is_old(request) &&
	    (kind == TRANSFER_PUSH || (!public->data && memory.length != whole)))
		return -EOPNOTSUPP;
	transfer = malloc(sizeof(*transfer));
	if (!transfer)
		return -ENOMEM;
	transfer->memory = memory;
	submit(transfer, request, kind, given);
	return 0;
}

int weft_request_pull_range(struct weft_request *request, const struct weft_transfer *transfer)
{
	struct weft_transfer given;
	const int status =
		read_transfer(transfer, &given, WEFT_TRANSFER_IN_PLACE | WEFT_TRANSFER_ANY_THREAD);

	if (status)
		return status;
	return start_range(request_of(request),
	                   given.flags & WEFT_TRANSFER_IN_PLACE ? TRANSFER_PULL_DIRECT
	                                                        : TRANSFER_PULL,
	                   &given);
}

int weft_request_push(struct weft_request *request, const struct weft_transfer *transfer)
{
	struct weft_transfer given;
	const int status = read_transfer(transfer, &given, WEFT_TRANSFER_ANY_THREAD);

	return status ? status : start_range(request_of(request), TRANSFER_PUSH, &given);
}

int weft_request_pull(struct weft_request *request, void *sink, size_t length, weft_moved_fn *done,
                      void *arg)
{
	if (!done || (length && !sink))
		return -EINVAL;
	if (length < request->data_length)
		return -EMSGSIZE;
	if (request_of(request)->pull_begun)
		return -EALREADY;
	return start_range(
		request_of(request), TRANSFER_PULL,
		&(struct weft_transfer){
			.addr = sink, .length = request->data_length, .done = done, .arg = arg});
}

/* ---- Replies ---- */

/* A reply on the worker must wait for the transfers that other threads have asked for before it. */
static ALWAYS_INLINE void catch_up(const struct rpc_request *request)
{
	if (UNLIKELY(request->server->posted_transfers))
		server_start_posted(request->server);
}

static ALWAYS_INLINE int reply(struct rpc_request *request, uint64_t user_data,
                               const struct weft_transfer *given)
{
	const uint32_t room = request->public.reply_room;
	struct rpc_transfer *transfer = &request->reply;
	const int status = find_memory(given, &transfer->memory);

	if (status)
		return status;
	if (UNLIKELY(given->offset > room || (given->offset && caller_is_old(request))))
		return given->offset > room ? -ERANGE : -EOPNOTSUPP;

	const uint64_t end = given->offset + transfer->memory.length;

	transfer->user_data = user_data;
	if (UNLIKELY(end > room)) {
		transfer->user_data |= (REPLY_TOO_LONG | MIN_OF(end, ~REPLY_TOO_LONG)) << 32;
		transfer->memory.length = given->iov ? 0 : room - (uint32_t)given->offset;
	}
	submit(transfer, request, TRANSFER_REPLY, given);
	return 0;
}

int weft_request_reply(struct weft_request *request, int32_t result, const void *bytes,
                       uint32_t length, weft_moved_fn *done, void *arg)
{
	catch_up(request_of(request));
	list_for_each (node, &request_of(request)->transfers)
		if (CONTAINER_OF(node, struct rpc_transfer, link)->kind != TRANSFER_PUSH)
			return -EBUSY;
	return reply(request_of(request), (uint32_t)result,
	             &(struct weft_transfer){.addr = (void *)(uintptr_t)bytes,
	                                     .length = length,
	                                     .done = done,
	                                     .arg = arg});
}

int weft_request_finish(struct weft_request *request, int32_t result,
                        const struct weft_transfer *transfer)
{
	struct weft_transfer given;
	const int status = read_transfer(transfer, &given, WEFT_TRANSFER_ANY_THREAD);

	if (status)
		return status;
	if (!(given.flags & WEFT_TRANSFER_ANY_THREAD))
		catch_up(request_of(request));
	return reply(request_of(request), (uint32_t)result, &given);
}

void request_reply_status(struct rpc_request *request, enum reply_status status, uint32_t length)
{
	request->public.reply_room = length;
	(void)reply(request, (uint64_t)status << 32,
	            &(struct weft_transfer){.addr = request->bytes, .length = length});
}
