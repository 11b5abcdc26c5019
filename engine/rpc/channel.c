/* A client's session with one worker of the server: hellos that ask for it, and probes. */
#include "engine/rpc/client.h"

#define HELLO_INTERVAL_MS 250U
/* A failed hello is retried quickly, since the engine backs off its own connection attempts. */
#define HELLO_RETRY_MS 10U
/* A live server answers a hello within this time, even if it cannot grant the session yet. */
#define HELLO_ANSWER_NS (2 * HELLO_INTERVAL_MS * NS_PER_MS)

static struct reactor *reactor_of(const struct channel *channel)
{
	return &channel->client->worker->reactor;
}

static uint64_t patience_ns(const struct channel *channel)
{
	return channel->client->opts.patience_ms * NS_PER_MS;
}

void channel_pause(struct channel *channel, uint32_t ms)
{
	reactor_start_timer(reactor_of(channel), &channel->pause_timer, ms);
}

bool channel_is_silent(const struct channel *channel)
{
	return reactor_of(channel)->now_ns >= channel->silent_ns;
}

/* Give the server its full time to answer a hello, from now on. */
static void restart_silence(struct channel *channel)
{
	struct reactor *reactor = reactor_of(channel);

	channel->silent_ns = reactor->now_ns + MAX_OF(patience_ns(channel), HELLO_ANSWER_NS);
	timer_start(&reactor->wheel, &channel->probe_timer, channel->silent_ns);
}

/* The server's silence is counted again from the next hello. */
static void forget_silence(struct channel *channel)
{
	channel->silent_ns = NEVER;
	timer_stop(&channel->probe_timer);
}

static void on_control_sent(struct rpc_handler *handler, const struct weft_event *event)
{
	struct channel *channel = CONTAINER_OF(handler, struct channel, on_control_sent);

	channel->control_op.value = 0;
	if (!channel->in_session) {
		channel_pause(channel, event->status ? HELLO_RETRY_MS : HELLO_INTERVAL_MS);
		if (event->status && event->status != -EHOSTDOWN && event->status != -ETIMEDOUT)
			forget_silence(channel);
		client_report_failure(channel->client, NULL, event->status);
	}
	client_free_if_done(channel->client);
}

static int post_control_entry(struct channel *channel, uint64_t bits)
{
	struct weft_entry entry =
		client_entry(channel->client, WEFT_ENTRY_PUT, bits, &channel->on_control_reply);

	entry.threshold = 1;
	entry.addr = channel->control_reply;
	entry.length = sizeof(channel->control_reply);
	channel->control_bits = bits;
	return weft_post(channel->client->worker, &entry, &channel->control_entry);
}

void channel_await_reply(struct channel *channel, struct rpc_call *call)
{
	struct reactor *reactor = reactor_of(channel);

	call->sent_ns = reactor->now_ns;
	list_remove(&call->link);
	list_append(&channel->sent, &call->link);
	if (UNLIKELY(!timer_running(&channel->probe_timer)) && channel->in_session)
		timer_start(&reactor->wheel, &channel->probe_timer,
		            reactor->now_ns + patience_ns(channel) / 2);
}

/* Restart the wait of each call that a keepalive of @p length bytes lists. */
static void take_keepalive(struct channel *channel, uint32_t length)
{
	for (uint32_t at = 0; at + sizeof(uint64_t) <= length; at += sizeof(uint64_t)) {
		list_for_each (node, &channel->sent) {
			struct rpc_call *call = CONTAINER_OF(node, struct rpc_call, link);

			if (call->bits != load_le64(channel->control_reply + at))
				continue;
			client_note_progress(channel->client);
			channel_await_reply(channel, call);
			break;
		}
	}
}

/* A server that was silent has answered a probe. */
static void end_silence(struct channel *channel)
{
	const uint64_t now_ns = reactor_of(channel)->now_ns;

	channel->silent_ns = NEVER;
	channel->client->cause = 0;
	/* That probe may be old, so ask about each call once more before it counts as lost. */
	list_for_each (node, &channel->sent)
		CONTAINER_OF(node, struct rpc_call, link)->sent_ns =
			now_ns - MIN_OF(now_ns, patience_ns(channel) / 2);
}

static void take_probe_answer(struct channel *channel, const struct weft_event *event)
{
	if (event->status || !channel->in_session)
		return;
	if (event->user_data >> 32 == REPLY_STALE) {
		channel_end_session(channel);
		return;
	}
	if (channel_is_silent(channel))
		end_silence(channel);
	take_keepalive(channel, event->length);
}

static void begin_session(struct channel *channel)
{
	struct list unanswered;

	memcpy(channel->session, channel->control_reply, SESSION_BYTES);
	channel->server_is_old = !load_le32(channel->session + SESSION_AT_EPOCH);
	channel->sessions++;
	channel->in_session = true;
	channel->is_moving = false;
	channel->client->cause = 0;
	timer_stop(&channel->pause_timer);
	forget_silence(channel);
	/* The attempts of the old session will get no reply now. */
	list_take_all(&unanswered, &channel->sent);
	while (!list_empty(&unanswered))
		attempt_end(LIST_FIRST_OF(&unanswered, struct rpc_call, link));
}

static void on_control_reply(struct rpc_handler *handler, const struct weft_event *event)
{
	struct channel *channel = CONTAINER_OF(handler, struct channel, on_control_reply);
	struct weft_client *client = channel->client;

	/* A non-final event means that the entry was unlinked meanwhile: ignore the reply. */
	if (!(event->flags & WEFT_EVENT_FINAL))
		return;
	channel->control_entry.value = 0;
	if (channel->probing) {
		channel->probing = false;
		take_probe_answer(channel, event);
	} else if (!event->status && event->user_data >> 32 == REPLY_BUSY && !client->stopped) {
		/* The server will answer a later copy of the hello at the same match bits. */
		client_note_progress(client);
		restart_silence(channel);
		(void)post_control_entry(channel, channel->control_bits);
	} else if (!event->status && event->length == SESSION_BYTES && !client->stopped) {
		begin_session(channel);
	}
	channel_advance(channel);
	client_free_if_done(client);
}

/* Send a hello or a probe. Repeats share one reply entry, since any of them may be answered. */
static void send_control(struct channel *channel, uint32_t magic, uint32_t request_length,
                         uint32_t data_length)
{
	struct weft_client *client = channel->client;
	const int status = channel->control_entry.value
	                           ? 0
	                           : post_control_entry(channel, weft_unique_bits(client->worker));
	struct weft_op op = client_op(client, channel->control_bits, &channel->on_control_sent);

	if (magic == MAGIC_HELLO && client->opts.server_workers > 1)
		op.match_bits |= (uint64_t)(channel - client->channels + 1) << 32;
	op.addr = channel->control_request;
	op.length = data_offset(request_length) + data_length;
	store_head(channel->control_request, magic, request_length, data_length,
	           sizeof(channel->control_reply));
	memcpy(channel->control_request + HEAD_AT_SESSION, channel->session, SESSION_BYTES);
	channel->probing = !status && magic == MAGIC_PROBE;
	if (status || weft_put(client->worker, &op, &channel->control_op) != 0)
		channel_pause(channel, HELLO_RETRY_MS);
}

static void send_probe(struct channel *channel)
{
	uint32_t length = 0;

	list_for_each (node, &channel->sent) {
		store_le64(channel->control_request + HEAD_BYTES + length,
		           CONTAINER_OF(node, struct rpc_call, link)->bits);
		length += sizeof(uint64_t);
	}
	send_control(channel, MAGIC_PROBE, 0, length);
}

static void send_hello(struct channel *channel)
{
	const uint64_t now_ns = reactor_of(channel)->now_ns;

	/* Silence that was seen long ago says nothing about the server now. */
	if (channel->silent_ns == NEVER || now_ns - channel->hello_ns > 2 * HELLO_ANSWER_NS)
		restart_silence(channel);
	channel->hello_ns = now_ns;
	store_le64(channel->control_request + HEAD_BYTES, channel->client->key);
	send_control(channel, MAGIC_HELLO, HELLO_KEY_BYTES, 0);
}

void channel_advance(struct channel *channel)
{
	if (channel->client->stopped || timer_running(&channel->pause_timer))
		return;
	if (UNLIKELY(!channel->in_session)) {
		if (channel->client->open_calls && !channel->control_op.value && !channel->probing)
			send_hello(channel);
	} else if (UNLIKELY(channel->is_moving)) {
		/* A hello would make the server cancel the pulls of the calls that are still open.
		 */
		if (!channel->attempts)
			channel_end_session(channel);
	} else if (LIKELY(channel->silent_ns == NEVER)) {
		attempts_send(channel);
	}
}

static void end_pause(struct timer *timer)
{
	channel_advance(CONTAINER_OF(timer, struct channel, pause_timer));
}

void channel_end_session(struct channel *channel)
{
	if (!channel->in_session)
		return;
	channel->in_session = false;
	if (channel->probing)
		(void)weft_unlink(channel->client->worker, channel->control_entry);
	forget_silence(channel);
	channel_pause(channel, 0);
}

/* Tell the calls that the server is silent, and keep probing it. */
static void report_silence(struct channel *channel)
{
	client_report_failure(channel->client, channel, -EHOSTDOWN);
	if (!channel->in_session)
		return;
	if (!channel->control_op.value)
		send_probe(channel);
	reactor_start_timer(reactor_of(channel), &channel->probe_timer,
	                    MIN_OF(channel->client->opts.patience_ms / 2 + 1, HELLO_INTERVAL_MS));
}

/*
 * Probe when the oldest call has waited for half of `patience_ms`. After all of it, the server is
 * silent if it has not answered, and otherwise the call is lost. Only a loss ends the session,
 * because a change of session holds up every later call.
 */
static void check_slow_calls(struct channel *channel)
{
	struct reactor *reactor = reactor_of(channel);
	const uint64_t timeout_ns = patience_ns(channel);
	const uint64_t sent_ns = LIST_FIRST_OF(&channel->sent, struct rpc_call, link)->sent_ns;

	/* Give up only after a probe has had its time, even if this timer fires very late. */
	if (reactor->now_ns - sent_ns >= timeout_ns &&
	    channel->probed_ns > sent_ns + timeout_ns / 2) {
		if (channel->probing) {
			channel->silent_ns = reactor->now_ns;
			report_silence(channel);
		} else {
			channel_end_session(channel);
		}
	} else if (reactor->now_ns - sent_ns >= timeout_ns / 2) {
		channel->probed_ns = reactor->now_ns + 1;
		if (!channel->control_op.value)
			send_probe(channel);
		timer_start(&reactor->wheel, &channel->probe_timer,
		            reactor->now_ns + timeout_ns / 2);
	} else {
		timer_start(&reactor->wheel, &channel->probe_timer, sent_ns + timeout_ns / 2);
	}
}

static void on_probe_timer(struct timer *timer)
{
	struct channel *channel = CONTAINER_OF(timer, struct channel, probe_timer);

	if (channel->client->stopped)
		return;
	if (channel_is_silent(channel))
		report_silence(channel);
	else if (channel->in_session && !list_empty(&channel->sent))
		check_slow_calls(channel);
}

void channel_init(struct channel *channel, struct weft_client *client)
{
	channel->client = client;
	channel->silent_ns = NEVER;
	channel->on_control_sent.on_event = on_control_sent;
	channel->on_control_reply.on_event = on_control_reply;
	list_init(&channel->queued);
	list_init(&channel->sent);
	timer_init(&channel->pause_timer, end_pause);
	timer_init(&channel->probe_timer, on_probe_timer);
}
