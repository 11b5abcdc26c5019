/* Relays calls and callbacks that arrive over RDMA to the TCP side, and their replies back. */
#include "nfs/session.h"

#include <errno.h>

void requests_init(struct session *session)
{
	struct requests *const requests = &session->requests;

	list_init(&requests->unused);
	list_init(&requests->unanswered);
	for (struct request *request = requests->all; request < requests->all + MAX_REQUESTS;
	     request++) {
		request->session = session;
		list_append(&requests->unused, &request->link);
	}
}

static void finish(struct request *request)
{
	struct session *const session = request->session;

	message_free(&session->records, &request->reply);
	list_prepend(&session->requests.unused, &request->link);
	session->requests.count--;
	session_wake(session);
}

static void drop(struct request *request)
{
	weft_rpcrdma_drop(request->origin);
	finish(request);
}

/* ---- The call ---- */

static void on_call_sent(struct tx_record *tx, bool sent)
{
	struct request *const request = (struct request *)tx;

	if (!sent) {
		drop(request);
		return;
	}
	weft_rpcrdma_release(request->origin);
	list_append(&request->session->requests.unanswered, &request->link);
}

void requests_add(struct weft_rpcrdma_request *origin, void *arg)
{
	struct session *const session = arg;
	struct request *const request =
		LIST_FIRST_OF(&session->requests.unused, struct request, link);
	struct xdr call = xdr_open(origin->iov, origin->length);

	if (session->client_side == SIDE_RDMA && session_takes_calls(session, SIDE_RDMA))
		session_note_xid(session, origin->xid);
	if (!session_takes_calls(session, SIDE_RDMA)) {
		weft_rpcrdma_drop(origin);
		return;
	}
	list_remove(&request->link);
	session->requests.count++;
	session_count_call(session, SIDE_RDMA);
	request->origin = origin;
	request->procedure = rpc_read_call(&call);
	request->tx = (struct tx_record){.iov = origin->iov,
	                                 .count = origin->iov_count,
	                                 .length = origin->length,
	                                 .done = on_call_sent};
	session_send(session, &request->tx);
}

/* ---- The reply ---- */

static void count_failure(struct session *session, const char *cause)
{
	session_log(session, "a call fails with ERR_CHUNK, because %s", cause);
	session->gateway->counts.failed++;
}

static void on_reply_sent(int status, void *arg)
{
	struct request *const request = arg;

	if (status == -EMSGSIZE)
		count_failure(
			request->session,
			"its reply is longer than the chunks that it offered; check both peers");
	finish(request);
}

static int relay_reply(struct request *request)
{
	struct weft_rpcrdma_item results[WEFT_RPCRDMA_MAX_CHUNKS];
	const int found = binding_find_results(request->procedure, message_xdr(&request->reply),
	                                       results, request->origin->write_chunks);
	const struct weft_rpcrdma_reply reply = {
		.size = sizeof(reply),
		.iov = request->reply.iov,
		.iov_count = request->reply.count,
		.results = results,
		.result_count = (uint32_t)found,
		.done = on_reply_sent,
		.arg = request,
	};

	return found < 0 ? found : weft_rpcrdma_answer(request->origin, &reply);
}

static struct request *find_unanswered(const struct requests *requests, uint32_t xid)
{
	list_for_each (node, &requests->unanswered) {
		struct request *const request = CONTAINER_OF(node, struct request, link);

		if (request->origin->xid == xid)
			return request;
	}
	return NULL;
}

void requests_answer(struct session *session, uint32_t xid, struct message record)
{
	struct request *const request = find_unanswered(&session->requests, xid);

	if (request == NULL) {
		message_free(&session->records, &record);
		return;
	}
	list_remove(&request->link);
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

	while ((request = LIST_POP_OF(&session->requests.unanswered, struct request, link)) != NULL)
		drop(request);
}
