/* The loopback driver. It is the simplest struct qp_driver, and a good model for a new one. */
#include "pmd/loop/loop.h"

#include <errno.h>
#include <stdlib.h>

#define LOOP_MAX_MESSAGE 4416U
/* The most bytes that one queue pair copies between two polls. */
#define LOOP_SLICE (256U << 10)

struct loop_device {
	struct qp_device base;
	struct list cqs;
};

struct loop_cq {
	struct qp_cq base;
	struct list link;
	struct list requests; /* connection requests that poll() has not reported yet */
	struct list ready;    /* queue pairs that may have an event */
	struct list held;     /* queue pairs whose events wait for the end of a pause */
	struct list lent;     /* messages that poll() has reported and flush() will free */
	uint64_t polls;
	bool paused;
};

struct loop_message {
	struct list link;
	struct loop_qp *receiver;
	uint32_t length;
	alignas(CACHE_LINE) uint8_t bytes[LOOP_MAX_MESSAGE];
};

struct loop_request {
	struct qp_request base;
	struct list link;
	struct loop_qp *dialler; /* NULL if it has disconnected meanwhile */
};

struct loop_qp {
	struct qp base;
	struct loop_cq *cq;
	struct loop_qp *peer; /* NULL unless both ends are open */
	struct list link;
	struct list inbox;
	struct slab messages; /* receive buffers, which the peer writes straight into */
	struct loop_message *reserved;
	struct key_table keys;
	uint64_t slice_poll; /* the value of loop_cq.polls when `slice_used` was reset */
	uint32_t slice_used;
	uint32_t due; /* events to report: a bit for each enum qp_event_type */
	struct loop_request *request;
	struct qp_private answer;
};

static struct loop_cq *cq_of(struct qp_cq *base)
{
	return CONTAINER_OF(base, struct loop_cq, base);
}

static struct loop_qp *qp_of(struct qp *base)
{
	return CONTAINER_OF(base, struct loop_qp, base);
}

static void raise_event(struct loop_qp *qp, enum qp_event_type type)
{
	qp->due |= 1U << type;
	list_remove(&qp->link);
	list_append(&qp->cq->ready, &qp->link);
}

/* ---- Devices ---- */

static int loop_open(const struct qp_device_config *config, struct qp_device **opened,
                     struct weft_error *error)
{
	struct loop_device *device = calloc(1, sizeof(*device));

	(void)config;
	if (!device)
		return FAIL(error, -ENOMEM, "no memory for the loopback interface");
	device->base.driver = &loop_driver;
	list_init(&device->cqs);
	*opened = &device->base;
	return 0;
}

static int loop_open_cq(struct qp_device *device, struct reactor *reactor, struct qp_cq **opened)
{
	struct loop_cq *cq = aligned_alloc(CACHE_LINE, ROUND_UP(sizeof(*cq), CACHE_LINE));

	(void)reactor;
	if (!cq)
		return -ENOMEM;
	*cq = (struct loop_cq){.base.driver = &loop_driver};
	list_init(&cq->requests);
	list_init(&cq->ready);
	list_init(&cq->held);
	list_init(&cq->lent);
	list_append(&CONTAINER_OF(device, struct loop_device, base)->cqs, &cq->link);
	*opened = &cq->base;
	return 0;
}

static void loop_close(struct qp_device *base)
{
	struct loop_device *device = CONTAINER_OF(base, struct loop_device, base);

	list_for_each (node, &device->cqs) {
		struct loop_cq *cq = CONTAINER_OF(node, struct loop_cq, link);

		list_for_each (unseen, &cq->requests)
			free(CONTAINER_OF(unseen, struct loop_request, link));
		free(cq);
	}
	free(device);
}

static void loop_pause(struct qp_cq *base, bool paused)
{
	struct loop_cq *cq = cq_of(base);

	cq->paused = paused;
	list_splice(&cq->ready, &cq->held);
}

/* Only the worker's own thread adds work, so no wake-up has to be set up. */
static bool loop_arm(struct qp_cq *base)
{
	return list_empty(&cq_of(base)->ready) && list_empty(&cq_of(base)->requests);
}

/* ---- Connections ---- */

static void loop_destroy(struct qp *base)
{
	struct loop_qp *qp = qp_of(base);

	list_remove(&qp->link);
	key_table_fini(&qp->keys);
	slab_fini(&qp->messages);
	free(qp);
}

static struct loop_qp *create_qp(struct qp_cq *cq, const struct qp_params *params)
{
	struct loop_qp *qp = calloc(1, sizeof(*qp));

	if (!qp)
		return NULL;
	qp->base.owner = params->owner;
	qp->cq = cq_of(cq);
	list_init(&qp->link);
	list_init(&qp->inbox);
	if (slab_init(&qp->messages, params->receives, sizeof(struct loop_message)) != 0 ||
	    key_table_init(&qp->keys, params->windows) != 0) {
		loop_destroy(&qp->base);
		return NULL;
	}
	return qp;
}

static struct qp *loop_connect(struct qp_cq *cq, struct weft_nid to, const struct qp_params *params)
{
	struct loop_request *request = calloc(1, sizeof(*request));
	struct loop_qp *qp = request ? create_qp(cq, params) : NULL;

	(void)to;
	if (!qp) {
		free(request);
		return NULL;
	}
	request->base.private_data = params->private_data;
	request->dialler = qp;
	qp->request = request;
	list_append(&qp->cq->requests, &request->link);
	return &qp->base;
}

/*
 * Deliver @p answer and free the request. Returns the dialling queue pair, or NULL if it has gone.
 */
static struct loop_qp *answer_request(struct qp_request *base, enum qp_event_type type,
                                      const struct qp_private *answer)
{
	struct loop_request *request = CONTAINER_OF(base, struct loop_request, base);
	struct loop_qp *dialler = request->dialler;

	if (dialler) {
		dialler->request = NULL;
		dialler->answer = *answer;
		raise_event(dialler, type);
	}
	free(request);
	return dialler;
}

static struct qp *loop_accept(struct qp_cq *cq, struct qp_request *request,
                              const struct qp_params *params)
{
	struct loop_qp *qp = create_qp(cq, params);

	if (!qp)
		return NULL;
	qp->peer = answer_request(request, QP_ESTABLISHED, &params->private_data);
	if (qp->peer)
		qp->peer->peer = qp;
	raise_event(qp, qp->peer ? QP_ESTABLISHED : QP_DISCONNECTED);
	return &qp->base;
}

static void loop_reject(struct qp_cq *cq, struct qp_request *request, const struct qp_private *why)
{
	(void)cq;
	(void)answer_request(request, QP_REJECTED, why);
}

static void loop_disconnect(struct qp *base)
{
	struct loop_qp *qp = qp_of(base);

	if (qp->request)
		qp->request->dialler = NULL;
	if (qp->peer) {
		qp->peer->peer = NULL;
		raise_event(qp->peer, QP_DISCONNECTED);
	}
	qp->request = NULL;
	qp->peer = NULL;
	qp->due = 0;
	list_init(&qp->inbox);
	raise_event(qp, QP_DRAINED);
}

/* ---- Messages and data ---- */

/*
 * A call found no room. There will be some by the next poll, so report QP_WRITABLE then. If the
 * peer has gone, QP_DISCONNECTED is reported instead.
 */
static COLD void retry_later(struct loop_qp *qp)
{
	if (qp->peer)
		raise_event(qp, QP_WRITABLE);
}

static uint8_t *loop_reserve(struct qp *base, uint32_t length)
{
	struct loop_qp *qp = qp_of(base);

	(void)length;
	qp->reserved = LIKELY(qp->peer) ? slab_take(&qp->peer->messages) : NULL;
	if (LIKELY(qp->reserved))
		return qp->reserved->bytes;
	retry_later(qp);
	return NULL;
}

static void loop_commit(struct qp *base, uint32_t length)
{
	struct loop_qp *qp = qp_of(base);
	struct loop_message *message = qp->reserved;

	message->receiver = qp->peer;
	message->length = length;
	list_append(&qp->peer->inbox, &message->link);
	list_enlist(&qp->cq->ready, &qp->peer->link);
}

/* Take up to @p wanted bytes of this poll's copy budget, and return how many. */
static uint32_t take_slice(struct loop_qp *qp, uint32_t wanted)
{
	uint32_t bytes = 0;

	if (qp->slice_poll != qp->cq->polls) {
		qp->slice_poll = qp->cq->polls;
		qp->slice_used = 0;
	}
	if (qp->peer && !qp->cq->paused)
		bytes = MIN_OF(wanted, LOOP_SLICE - qp->slice_used);
	qp->slice_used += bytes;
	if (bytes < wanted)
		retry_later(qp);
	return bytes;
}

static struct qp_progress move(struct loop_qp *qp, const struct span *local,
                               struct qp_window remote, enum key_access access)
{
	const uint32_t bytes = take_slice(qp, local->length);
	const struct key_grant *grant;
	struct span far;

	if (bytes == 0)
		return (struct qp_progress){0};
	grant = key_find(&qp->peer->keys, remote.key);
	if (!grant)
		return (struct qp_progress){.bytes = access == KEY_READ ? -ECANCELED
		                                                        : (int32_t)local->length};
	if (!key_reach(grant, access, remote.addr, bytes, &far))
		return (struct qp_progress){.bytes = -EPROTO};
	if (access == KEY_READ)
		span_copy(*local, far);
	else
		span_copy(far, span_slice(*local, 0, bytes));
	return (struct qp_progress){.bytes = (int32_t)bytes};
}

static struct qp_progress loop_write(struct qp *qp, const struct span *local,
                                     struct qp_window remote, void *context)
{
	(void)context;
	return move(qp_of(qp), local, remote, KEY_WRITE);
}

static struct qp_progress loop_read(struct qp *qp, const struct span *local,
                                    struct qp_window remote, void *context)
{
	(void)context;
	return move(qp_of(qp), local, remote, KEY_READ);
}

/* Every READ and WRITE completes within its call, so there is never one to recall. */
static void loop_recall(struct qp *qp, void *context)
{
	(void)qp;
	(void)context;
}

static int loop_expose(struct qp *qp, const struct span *span, enum key_access access,
                       struct qp_window *window, void *context)
{
	(void)context;
	window->addr = 0;
	return key_grant(&qp_of(qp)->keys, span, access, &window->key) ? 0 : -ENOBUFS;
}

static int loop_revoke(struct qp *qp, struct qp_window window, void *context)
{
	struct key_table *keys = &qp_of(qp)->keys;

	(void)context;
	key_revoke(keys, key_find(keys, window.key));
	return 0;
}

/* ---- Events ---- */

static bool take_due(struct loop_qp *qp, enum qp_event_type type, struct qp_event *event)
{
	if (!(qp->due & 1U << type))
		return false;
	qp->due &= ~(1U << type);
	*event = (struct qp_event){.owner = qp->base.owner,
	                           .data = &qp->answer,
	                           .status = type == QP_DISCONNECTED ? -ECONNRESET : 0,
	                           .type = (uint16_t)type};
	return true;
}

static bool take_message(struct loop_qp *qp, struct qp_event *event)
{
	struct loop_message *message = LIST_POP_OF(&qp->inbox, struct loop_message, link);

	if (!message)
		return false;
	list_append(&qp->cq->lent, &message->link);
	*event = (struct qp_event){.owner = qp->base.owner,
	                           .data = message->bytes,
	                           .length = message->length,
	                           .type = QP_RECEIVED};
	return true;
}

static bool take_event(struct loop_qp *qp, struct qp_event *event)
{
	if (take_due(qp, QP_ESTABLISHED, event) || take_due(qp, QP_REJECTED, event) ||
	    take_due(qp, QP_DRAINED, event))
		return true;
	if (!qp->cq->paused && (take_due(qp, QP_WRITABLE, event) || take_message(qp, event)))
		return true;
	return list_empty(&qp->inbox) && take_due(qp, QP_DISCONNECTED, event);
}

static uint32_t loop_poll(struct qp_cq *base, struct qp_event *events, uint32_t max, bool *busy)
{
	struct loop_cq *cq = cq_of(base);
	uint32_t count = 0;

	(void)busy;
	cq->polls++;
	while (count < max && !list_empty(&cq->requests)) {
		struct loop_request *request =
			CONTAINER_OF(list_pop(&cq->requests), struct loop_request, link);

		events[count++] = (struct qp_event){.context = &request->base, .type = QP_REQUEST};
	}
	while (count < max && !list_empty(&cq->ready)) {
		struct loop_qp *qp = LIST_FIRST_OF(&cq->ready, struct loop_qp, link);

		while (count < max && take_event(qp, &events[count]))
			count++;
		list_remove(&qp->link);
		if (qp->due || !list_empty(&qp->inbox))
			list_append(count == max ? &cq->ready : &cq->held, &qp->link);
	}
	return count;
}

static void loop_flush(struct qp_cq *base)
{
	struct loop_cq *cq = cq_of(base);

	list_for_each (node, &cq->lent) {
		struct loop_message *message = CONTAINER_OF(node, struct loop_message, link);

		slab_give(&message->receiver->messages, message);
	}
	list_init(&cq->lent);
}

const struct qp_driver loop_driver = {
	.data = {.reserve = loop_reserve,
                 .commit = loop_commit,
                 .write = loop_write,
                 .read = loop_read,
                 .recall = loop_recall,
                 .expose = loop_expose,
                 .revoke = loop_revoke,
                 .poll = loop_poll,
                 .flush = loop_flush},
	.control = {.open = loop_open,
                    .open_cq = loop_open_cq,
                    .close = loop_close,
                    .connect = loop_connect,
                    .accept = loop_accept,
                    .reject = loop_reject,
                    .disconnect = loop_disconnect,
                    .destroy = loop_destroy,
                    .pause = loop_pause,
                    .arm = loop_arm},
	.caps = {.max_message = LOOP_MAX_MESSAGE,
                 .direct_get_from = 1024,
                 .queue_depth = 64,
                 .sends_complete_at_once = true,
                 .exposes_scattered = true,
                 .reads = true,
                 .aborts = true,
                 .local = true},
};
