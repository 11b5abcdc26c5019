/* The control thread's side of a connection: rdma_cm's events, and the workers' mail. */
#include <errno.h>
#include <stdlib.h>

#include "pmd/rdma/internal.h"

#define RESOLVE_MS              2000
#define MOST_UNDECIDED_REQUESTS 4096U
#define MOST_READS              254U /* to librdmacm, 255 means "as many as the device can" */
#define REJECTED_BY_CONSUMER    28   /* InfiniBand's reason codes */
#define REJECTED_AS_STALE       10

struct rc_conn *rc_conn_new(struct rc_device *device)
{
	struct rc_conn *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return NULL;
	conn->device = device;
	conn->reads = (struct rc_reads){.served = device->settings.serves_reads ? MOST_READS : 0,
	                                .issued = device->settings.issues_reads ? MOST_READS : 0};
	list_init(&conn->of_device);
	list_init(&conn->of_worker);
	list_init(&conn->reporting);
	list_init(&conn->free_exposures);
	list_init(&conn->open_exposures);
	list_init(&conn->stuck_exposures);
	return conn;
}

/* This also tells the peer, by a rejection or a disconnect request. */
static void drop_id(struct rc_conn *conn)
{
	if (conn->id)
		rdma_destroy_id(conn->id);
	conn->id = NULL;
}

void rc_conn_free(struct rc_conn *conn)
{
	drop_id(conn);
	if (conn->qp)
		rc_free_queues(conn);
	list_remove(&conn->of_device);
	free(conn);
}

void rc_break(struct rc_conn *conn, int status)
{
	if (conn->is_over)
		return;
	conn->is_over = true;
	conn->cause = status;
	if (conn->has_started)
		rc_tell(conn, &conn->broke, rc_hear_broke);
	/* The removal of a device waits for its ids, and should not wait for a worker too. */
	drop_id(conn);
}

void rc_break_all(struct rc_device *device, int status)
{
	list_for_each (node, &device->conns)
		rc_break(CONTAINER_OF(node, struct rc_conn, of_device), status);
}

static void refuse(const struct rc_conn *conn, const struct qp_private *why)
{
	if (conn->id)
		(void)rdma_reject(conn->id, why->bytes, (uint8_t)why->length);
}

static void give_up(struct rc_conn *conn, int status, const struct weft_error *error)
{
	rc_complain(conn->device, error);
	if (!conn->dialled)
		refuse(conn, &conn->params.refusal);
	rc_break(conn, status);
}

static int enter_state(const struct rc_conn *conn, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = {.qp_state = state};
	int mask;

	if (rdma_init_qp_attr(conn->id, &attr, &mask) != 0)
		return -errno;
	/* What was agreed, whatever a peer's request asked for. */
	attr.max_rd_atomic = conn->reads.issued;
	attr.max_dest_rd_atomic = conn->reads.served;
	attr.qp_access_flags &= IBV_ACCESS_REMOTE_WRITE;
	attr.qp_access_flags |= conn->reads.served ? IBV_ACCESS_REMOTE_READ : 0;
	return -ibv_modify_qp(conn->qp->verbs, &attr, mask);
}

/* Only now does rdma_cm know the access rights, so INIT is entered a second time. */
static bool make_ready(const struct rc_conn *conn)
{
	return enter_state(conn, IBV_QPS_INIT) == 0 && enter_state(conn, IBV_QPS_RTR) == 0 &&
	       enter_state(conn, IBV_QPS_RTS) == 0;
}

static void limit_reads(struct rc_conn *conn, int served, int issued)
{
	conn->reads.served = (uint8_t)MIN_OF(conn->reads.served, served);
	conn->reads.issued = (uint8_t)MIN_OF(conn->reads.issued, issued);
}

static void make_queues(struct rc_conn *conn)
{
	struct weft_error error;
	int status;

	conn->adapter = conn->device->adapter;
	limit_reads(conn, conn->adapter->limits.max_qp_rd_atom,
	            conn->adapter->limits.max_qp_init_rd_atom);
	status = rc_make_queues(conn, &error);
	if (status)
		give_up(conn, status, &error);
	else if (enter_state(conn, IBV_QPS_INIT) != 0)
		rc_break(conn, -ECONNRESET);
	else
		rc_tell(conn, &conn->made, rc_hear_made);
}

/* ---- Dialling ---- */

/* Connections share a port, so low ports do not run short. */
static int bind_privileged(const struct rc_conn *conn, uint32_t source, struct weft_error *error)
{
	int reuse = 1;
	int status = -EADDRINUSE;

	(void)rdma_set_option(conn->id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &reuse,
	                      sizeof(reuse));
	for (uint16_t port = INET_FIRST_FREE_PORT - 1;
	     port >= INET_LOWEST_DIAL_PORT && status == -EADDRINUSE; port--)
		status = rc_bind(conn->device, conn->id, source, port, error);
	return status;
}

static int bind_source(struct rc_conn *conn, struct weft_error *error)
{
	struct rc_device *device = conn->device;
	const uint32_t own = inet_address_of(device->nid);
	const uint32_t source = own ? own : inet_route_from(conn->peer_address);
	int status;

	if (!source)
		return FAIL(
			error, -EHOSTUNREACH,
			"this host has no route to %s; bring up an RDMA interface on its network",
			ADDRESS_TEXT(conn->peer_address));
	status = rc_need_adapter(device, source, error);
	if (status)
		return status;
	conn->adapter = device->adapter;
	if (rdma_create_id(device->channel, &conn->id, conn, RDMA_PS_TCP) != 0)
		return FAIL(error, -ENOBUFS, "cannot use rdma_cm: %s; free some memory",
		            strerror(errno));
	status = bind_privileged(conn, source, error);
	conn->privileges.ours = status == 0;
	if ((status == -EACCES || status == -EADDRINUSE) && !device->settings.use_privileged_port)
		status = rc_bind(device, conn->id, source, 0, error);
	if (!status && conn->id->verbs != conn->adapter->cm_context)
		return FAIL(error, -ENETDOWN,
		            "%s is behind a second RDMA device; give this process a NID on each",
		            ADDRESS_TEXT(conn->peer_address));
	return status;
}

static void dial(struct rc_conn *conn)
{
	struct sockaddr_in to = inet_socket_address(
		conn->peer_address,
		conn->params.port ? conn->params.port : conn->device->settings.port);
	struct weft_error error;
	const int status = bind_source(conn, &error);

	conn->privileges.theirs = inet_port_is_privileged(ntohs(to.sin_port));
	if (status)
		give_up(conn, status == -ENOBUFS || status == -EHOSTUNREACH ? status : -ENETDOWN,
		        &error);
	else if (rdma_resolve_addr(conn->id, NULL, (struct sockaddr *)&to, RESOLVE_MS) != 0)
		rc_break(conn, -EHOSTUNREACH);
}

/* ---- Mail ---- */

void rc_on_start(struct thread_msg *msg, struct reactor *here)
{
	struct rc_conn *conn = CONTAINER_OF(msg, struct rc_conn, start);

	(void)here;
	conn->has_started = true;
	if (conn->dialled) {
		list_append(&conn->device->conns, &conn->of_device);
		dial(conn);
		return;
	}
	conn->device->undecided_requests--;
	if (conn->is_over)
		rc_tell(conn, &conn->broke, rc_hear_broke);
	else
		make_queues(conn);
}

void rc_on_proceed(struct thread_msg *msg, struct reactor *here)
{
	struct rc_conn *conn = CONTAINER_OF(msg, struct rc_conn, proceed);
	const struct qp_params *params = &conn->params;
	const struct qp_private *hello = params->if_revocable.length && conn->exposures[0].mw
	                                         ? &params->if_revocable
	                                         : &params->private_data;
	struct rdma_conn_param param = {.private_data = hello->bytes,
	                                .private_data_len = (uint8_t)hello->length,
	                                .responder_resources = conn->reads.served,
	                                .initiator_depth = conn->reads.issued,
	                                .flow_control = 1,
	                                .retry_count = conn->device->settings.retries,
	                                .rnr_retry_count = conn->device->settings.rnr_retries,
	                                .qp_num = conn->qp->verbs->qp_num};

	(void)here;
	if (conn->is_over)
		return;
	if (conn->dialled ? rdma_connect(conn->id, &param) != 0
	                  : !make_ready(conn) || rdma_accept(conn->id, &param) != 0)
		rc_break(conn, -ECONNRESET);
}

void rc_on_refusal(struct thread_msg *msg, struct reactor *here)
{
	struct rc_conn *conn = CONTAINER_OF(msg, struct rc_conn, start);

	(void)here;
	conn->device->undecided_requests--;
	refuse(conn, &conn->params.refusal);
	rc_conn_free(conn);
}

void rc_on_stop(struct thread_msg *msg, struct reactor *here)
{
	struct rc_conn *conn = CONTAINER_OF(msg, struct rc_conn, stop);

	(void)here;
	conn->is_over = true;
	rc_destroy_queues(conn);
	drop_id(conn);
	rc_tell(conn, &conn->stopped, rc_hear_stopped);
}

void rc_on_release(struct thread_msg *msg, struct reactor *here)
{
	struct rc_conn *conn = CONTAINER_OF(msg, struct rc_conn, release);
	struct rc_device *device = conn->device;

	(void)here;
	rc_conn_free(conn);
	rc_drop_adapter_if_lost(device);
}

/* ---- Events ---- */

/* What outlasts its acknowledgement, which has to come before the id can be destroyed. */
struct cm_event {
	struct rdma_cm_id *id;
	enum rdma_cm_event_type type;
	int status;
	struct rc_reads reads; /* the peer's offer, as seen from this side */
	struct qp_private private_data;
};

static void take_request(struct rc_device *device, const struct cm_event *event)
{
	const struct sockaddr_in *from = &event->id->route.addr.dst_sin;
	struct rc_conn *conn =
		device->undecided_requests < MOST_UNDECIDED_REQUESTS ? rc_conn_new(device) : NULL;

	if (!conn) {
		rdma_destroy_id(event->id);
		return;
	}
	conn->id = event->id;
	conn->id->context = conn;
	conn->peer_address = ntohl(from->sin_addr.s_addr);
	limit_reads(conn, event->reads.served, event->reads.issued);
	conn->request.private_data = event->private_data;
	conn->request.from.value = device->nid.value >> 32 << 32 | conn->peer_address;
	conn->request.from_port = ntohs(from->sin_port);
	conn->request.privileged = inet_port_is_privileged(conn->request.from_port);
	conn->request.forbidden =
		device->settings.require_privileged_port && !conn->request.privileged;
	conn->privileges =
		(struct qp_privileges){.ours = inet_port_is_privileged(device->settings.port),
	                               .theirs = conn->request.privileged};
	if (conn->request.forbidden)
		REACTOR_LOG(device->control, WEFT_LOG_WARNING,
		            "refused %s, which dialled from port %u; have it use a privileged port",
		            ADDRESS_TEXT(conn->peer_address), ntohs(from->sin_port));
	list_append(&device->conns, &conn->of_device);
	device->undecided_requests++;
	rc_tell_request(conn);
}

static void take_answer(struct rc_conn *conn, const struct cm_event *event)
{
	if (conn->was_answered)
		return;
	conn->was_answered = true;
	conn->was_rejected = event->type == RDMA_CM_EVENT_REJECTED;
	conn->answer = event->private_data;
	if (!conn->was_rejected)
		conn->device->last_complaint.text[0] = '\0';
	rc_tell(conn, &conn->answered, rc_hear_answered);
}

/* rdma_cm rejects in the consumer's name too, with no data, where nobody listens at an address. */
static void take_rejection(struct rc_conn *conn, const struct cm_event *event)
{
	static const uint8_t nothing[QP_PRIVATE_MAX];

	if (!conn->dialled || conn->was_answered || event->status == REJECTED_AS_STALE)
		rc_break(conn, -ECONNRESET);
	else if ((event->status == REJECTED_BY_CONSUMER || event->status == -ECONNREFUSED) &&
	         memcmp(event->private_data.bytes, nothing, sizeof(nothing)) != 0)
		take_answer(conn, event);
	else
		rc_break(conn, -EHOSTUNREACH);
}

static void take_conn_event(struct rc_conn *conn, const struct cm_event *event)
{
	switch (event->type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		if (rdma_resolve_route(conn->id, RESOLVE_MS) != 0)
			rc_break(conn, -EHOSTUNREACH);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		make_queues(conn);
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		limit_reads(conn, event->reads.served, event->reads.issued);
		if (make_ready(conn) && rdma_establish(conn->id) == 0)
			take_answer(conn, event);
		else
			rc_break(conn, -ECONNRESET);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		take_answer(conn, event);
		break;
	case RDMA_CM_EVENT_REJECTED:
		take_rejection(conn, event);
		break;
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
	case RDMA_CM_EVENT_UNREACHABLE:
		rc_break(conn, -EHOSTUNREACH);
		break;
	case RDMA_CM_EVENT_CONNECT_ERROR:
	case RDMA_CM_EVENT_DISCONNECTED:
		rc_break(conn, -ECONNRESET);
		break;
	default:
		break;
	}
}

static void take_event(struct rc_device *device, const struct cm_event *event)
{
	if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		take_request(device, event);
	} else if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
		rc_let_go(event->id->verbs);
		rc_lose_adapter(device, "was removed");
	} else if (event->type == RDMA_CM_EVENT_ADDR_CHANGE) {
		rc_lose_adapter(device, "has handed its address to another");
	} else if (event->id->context) {
		take_conn_event(event->id->context, event);
	}
}

/* One at a time, so that a storm of requests leaves room for mail. */
void rc_on_cm_events(struct watch *watch)
{
	struct rc_device *device = CONTAINER_OF(watch, struct rc_device, channel_watch);
	const struct rdma_conn_param *param;
	struct rdma_cm_event *lent;
	struct cm_event event;

	if (rdma_get_cm_event(device->channel, &lent) != 0)
		return;
	param = &lent->param.conn;
	event = (struct cm_event){.id = lent->id,
	                          .type = lent->event,
	                          .status = lent->status,
	                          .reads = {param->responder_resources, param->initiator_depth}};
	if (param->private_data) {
		event.private_data.length = MIN_OF(param->private_data_len, QP_PRIVATE_MAX);
		memcpy(event.private_data.bytes, param->private_data, event.private_data.length);
	}
	rdma_ack_cm_event(lent);
	take_event(device, &event);
}
