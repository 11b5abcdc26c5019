/* libtirpc on loopback TCP. Its client has one call open at a time. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <rpc/rpc.h>

#include "tests/rpcrdma/null.h"

static struct sockaddr_in address = {.sin_family = AF_INET};
static int listener;
static CLIENT *client;

static bool_t nothing(XDR *stream, ...)
{
	(void)stream;
	return TRUE;
}

static void prepare(void)
{
	socklen_t length = sizeof(address);

	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	listener = socket(AF_INET, SOCK_STREAM, 0);
	require(listener >= 0 && bind(listener, (struct sockaddr *)&address, length) == 0 &&
	                listen(listener, 1) == 0 &&
	                getsockname(listener, (struct sockaddr *)&address, &length) == 0,
	        "cannot listen on loopback");
}

static void dispatch(struct svc_req *request, SVCXPRT *transport)
{
	require(request->rq_proc == NULLPROC && svc_sendreply(transport, nothing, NULL),
	        "cannot reply");
}

static void serve(void)
{
	SVCXPRT *transport = svc_vc_create(listener, 0, 0);

	require(transport && svc_reg(transport, NULL_PROGRAM, NULL_VERSION, dispatch, NULL),
	        "cannot make a server");
	svc_run();
	require(false, "the server stopped");
}

static void dial(void)
{
	struct netbuf server = {sizeof(address), sizeof(address), &address};
	const int fd = socket(AF_INET, SOCK_STREAM, 0);

	require(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0,
	        "cannot make a socket");
	client = clnt_vc_create(fd, &server, NULL_PROGRAM, NULL_VERSION, 0, 0);
	require(client, "cannot connect");
}

static void call(uint32_t count, uint32_t depth)
{
	require(depth == 1, "libtirpc has one call open at a time");
	while (count--)
		require(clnt_call(client, NULLPROC, nothing, NULL, nothing, NULL,
		                  (struct timeval){.tv_sec = 30}) == RPC_SUCCESS,
		        "a call failed");
}

const struct contender tirpc_contender = {"libtirpc", prepare, serve, dial, call};
