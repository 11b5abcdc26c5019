#include "nfs/requests.h"

#include "nfs/session.h"

#include <errno.h>

void requests_init(struct session *session)
{
	struct requests *const requests = &session->requests;

	TAILQ_INIT(&requests->unused);
	TAILQ_INIT(&requests->unanswered);
	for (struct request *request = requests->all; request < requests->all + MAX_REQUESTS;
	     request++) {
		request->session = session;
		TAILQ_INSERT_TAIL(&requests->unused, request, link);
	}
}

static void finish(struct request *request)
{
	struct session *const session = request->session;

	message_give(&session->records, &request->reply);
	TAILQ_INSERT_HEAD(&session->requests.unused, request, link);
	session->requests.count--;
	session_wake(session);
}

static void drop(struct request *request)
{
	weft_rpcrdma_drop(request->origin);
	finish(request);
}

/* ---- The call ---- */

static void on_call_sent(struct parcel *parcel, bool sent)
{
	struct request *const request = (struct request *)parcel;

	if (!sent) {
		drop(request);
		return;
	}
	weft_rpcrdma_release(request->origin);
	TAILQ_INSERT_TAIL(&request->session->requests.unanswered, request, link);
}

void requests_add(struct weft_rpcrdma_request *origin, void *arg)
{
	struct session *const session = arg;
	struct request *const request = TAILQ_FIRST(&session->requests.unused);
	struct xdr call = xdr_open(origin->iov, origin->length);

	if (session->client_side == SIDE_RDMA && session_takes_calls(session, SIDE_RDMA))
		session_note_xid(session, origin->xid);
	if (!session_takes_calls(session, SIDE_RDMA)) {
		weft_rpcrdma_drop(origin);
		return;
	}
	TAILQ_REMOVE(&session->requests.unused, request, link);
	session->requests.count++;
	session_count_call(session, SIDE_RDMA);
	request->origin = origin;
	request->procedure = rpc_read_call(&call);
	request->parcel = (struct parcel){.pieces = origin->iov,
	                                  .count = origin->iov_count,
	                                  .length = origin->length,
	                                  .done = on_call_sent};
	session_send(session, &request->parcel);
}

/* ---- The reply ---- */

static void count_failure(struct session *session, const char *cause)
{
	session_complain(session, "a call fails with ERR_CHUNK, because %s", cause);
	session->gateway->counts.failed++;
}

static void on_reply_sent(int status, void *arg)
{
	struct request *const request = arg;

	if (status == -EMSGSIZE)
		count_failure(
			request->session,
			"its reply is longer than the room that it offered; check both peers");
	finish(request);
}

static int relay_reply(struct request *request)
{
	struct weft_rpcrdma_item results[WEFT_RPCRDMA_MAX_CHUNKS];
	const int found = binding_find_results(request->procedure, message_xdr(&request->reply),
	                                       results, request->origin->write_chunks);
	const struct weft_rpcrdma_reply reply = {
		.size = sizeof(reply),
		.iov = request->reply.pieces,
		.iov_count = request->reply.count,
		.results = results,
		.result_count = (uint32_t)found,
		.done = on_reply_sent,
		.arg = request,
	};

	return found < 0 ? found : weft_rpcrdma_answer(request->origin, &reply);
}

void requests_answer(struct session *session, uint32_t xid, struct message record)
{
	struct request *request = TAILQ_FIRST(&session->requests.unanswered);

	while (request != NULL && request->origin->xid != xid)
		request = TAILQ_NEXT(request, link);
	if (request == NULL) {
		message_give(&session->records, &record);
		return;
	}
	TAILQ_REMOVE(&session->requests.unanswered, request, link);
	session->server_answered |= session->client_side == SIDE_RDMA;
	request->reply = record;
	if (relay_reply(request) == 0)
		return;
	count_failure(session, "its data cannot be found in the reply; check the server");
	weft_rpcrdma_refuse(request->origin);
	finish(request);
}

void requests_abandon(struct session *session)
{
	struct request *request;

	while ((request = TAILQ_FIRST(&session->requests.unanswered)) != NULL) {
		TAILQ_REMOVE(&session->requests.unanswered, request, link);
		drop(request);
	}
}
