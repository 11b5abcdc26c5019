/*
 * The RPC client. call.c starts and ends calls, order.c holds back those that conflict with an
 * abandoned one, attempt.c sends them, and channel.c keeps a session with one worker of the server.
 */
#ifndef WEFT_RPC_CLIENT_H
#define WEFT_RPC_CLIENT_H

#include "engine/rpc/layer.h"

/* A client's sessions with one worker of the server, one after the other. */
struct channel {
	struct weft_client *client;
	struct list queued;       /* calls that wait to be sent */
	struct list sent;         /* attempts that wait for a reply, in the order of `sent_ns` */
	uint32_t attempts;        /* those in `sent`, and those that wait for their last events */
	struct timer pause_timer; /* while this runs, no call or hello is sent */
	struct timer probe_timer;
	uint64_t probed_ns;

	bool in_session;
	bool is_moving; /* the service has left this worker, so the session ends when it is idle */
	bool server_is_old; /* the server runs 0.1.0 */
	uint32_t sessions;  /* the number of sessions granted so far */
	uint8_t session[SESSION_BYTES];
	uint64_t hello_ns; /* when the last hello was sent */
	/* From this time on the server counts as down, until it answers a hello or a probe. */
	uint64_t silent_ns;

	/* The one control request, a hello or a probe, that may be in progress. */
	bool probing;
	struct rpc_handler on_control_sent;
	struct rpc_handler on_control_reply;
	struct weft_op_id control_op;       /* zero after its final event */
	struct weft_entry_id control_entry; /* zero after its final event */
	uint64_t control_bits;
	uint8_t control_request[HEAD_BYTES + MAX_PROBE_BYTES];
	uint8_t control_reply[MAX_PROBE_BYTES];
};

struct weft_client {
	struct weft_worker *worker;
	struct weft_client_opts opts;
	struct slab calls;     /* open calls, and abandoned ones */
	uint32_t open_calls;   /* those whose callback has yet to run */
	uint32_t next_channel; /* for calls without a key */
	struct list abandoned; /* abandoned calls that others may have to wait for, oldest first */
	struct list blocked;   /* calls that wait for one of those */
	uint64_t abandons;     /* how many calls have ever been put on `abandoned` */
	uint64_t progress_ns;  /* the time from which weft_client_silence_ms() counts */
	uint64_t unknown_since_ns; /* since when the server has not known the service, or NEVER */
	uint64_t key;              /* the random key that is sent in each hello */
	int cause;                 /* why the server could not be reached since it last answered */
	struct list link;
	struct coalesced_msg free_msg;
	bool awaits_reply; /* a call has started since the server last showed progress */
	bool stopped;
	bool closed; /* weft_client_close() has been called, which may be after client_stop() */
	struct channel channels[]; /* `opts.server_workers` of them */
};

enum call_state {
	CALL_FREE,
	CALL_OPEN,
	CALL_DECIDED,   /* `outcome` is set, and the callback waits only for `pending` events */
	CALL_ABANDONED, /* the callback has run, and the service may still be running the attempt */
};

struct rpc_call {
	struct thread_msg msg;
	struct weft_client *client;
	struct channel *channel;
	uint64_t id;
	enum call_state state;
	struct weft_call given; /* with the lengths of its iovecs filled in */
	struct weft_outcome outcome;
	struct mem_ref *mem_refs;
	struct list link;       /* on the channel's `queued` or `sent` */
	struct list order_link; /* on the client's `abandoned` or `blocked` */
	uint64_t abandons;      /* the client's `abandons` when the call started or was abandoned */
	struct timer deadline;
	uint64_t started_ns;
	bool may_have_run; /* the service may have run an earlier attempt */

	/* The current attempt. */
	bool is_counted;  /* it counts in the channel's `attempts` */
	bool may_run;     /* the request may have been sent, and no reply has arrived */
	bool push_failed; /* so the reply buffer is undefined, whatever the reply says */
	int loss;         /* why its connection has closed, or zero */
	uint32_t pushed;  /* the end of the highest range that has been pushed */
	uint32_t pending; /* final events still to come, from the PUT and the entries */
	uint32_t session; /* the channel's `sessions` when the request was sent */
	uint64_t bits;
	uint64_t sent_ns; /* when the request was sent, or last confirmed by a keepalive */
	struct rpc_handler on_sent;
	struct rpc_handler on_reply;
	struct rpc_handler on_data;
	struct weft_op_id op;
	struct weft_entry_id reply_entry;
	struct weft_entry_id data_entry;
	alignas(uint64_t) uint8_t message[LONGEST_REQUEST];
};

static inline uint64_t call_deadline_ns(const struct rpc_call *call)
{
	return call->started_ns + call->given.timeout_ms * NS_PER_MS;
}

/* Record that the server has replied, or has confirmed that it is working on a call. */
static inline void client_note_progress(struct weft_client *client)
{
	client->progress_ns = client->worker->reactor.now_ns;
	client->awaits_reply = false;
	client->cause = 0;
}

/* Describe an entry for the server's PUTs or GETs at @p bits. The caller adds the memory. */
static inline struct weft_entry client_entry(const struct weft_client *client, uint32_t flags,
                                             uint64_t bits, const struct rpc_handler *handler)
{
	return (struct weft_entry){.size = sizeof(struct weft_entry),
	                           .flags = flags | WEFT_ENTRY_AUTO_UNLINK,
	                           .source = client->opts.server,
	                           .portal = WEFT_RPC_REPLY_PORTAL,
	                           .match_bits = bits,
	                           .cookie = cookie_of(handler)};
}

/* Describe the PUT of a request whose reply is expected at @p bits. The caller adds the payload. */
static inline struct weft_op client_op(const struct weft_client *client, uint64_t bits,
                                       const struct rpc_handler *handler)
{
	return (struct weft_op){.size = sizeof(struct weft_op),
	                        .target = client->opts.server,
	                        .portal = WEFT_RPC_REQUEST_PORTAL,
	                        .match_bits = client->opts.service,
	                        .user_data = bits,
	                        .cookie = cookie_of(handler)};
}

/* ---- client.c ---- */

/*
 * The server cannot be reached because of @p status. End the calls that should not wait for it:
 * those of one channel, or all if @p channel is NULL.
 */
void client_report_failure(struct weft_client *client, const struct channel *channel, int status);
/* A connection has closed with @p status. The next one will show whether the server is there. */
void client_report_loss(struct weft_client *client, int status);
/* End the sessions if the lost link to @p neighbour may have carried calls that are in flight. */
void client_lose_link(struct weft_client *client, struct weft_process neighbour, int status);
/* Whether an open call has been sent, and waits for its reply. */
bool client_is_busy(const struct weft_client *client);
/* Cancel all calls and refuse new ones. Returns whether events are still to come. */
bool client_stop(struct weft_client *client);
void client_free(struct weft_client *client);
/* If the client is closed and nothing is in flight, free it later in this poll or the next. */
void client_free_if_done(struct weft_client *client);

/* ---- channel.c ---- */

void channel_init(struct channel *channel, struct weft_client *client);
/* Send the queued calls, or a hello if the channel has no session. */
void channel_advance(struct channel *channel);
/* Send no call or hello for @p ms, and then call channel_advance(). */
void channel_pause(struct channel *channel, uint32_t ms);
/* Stop using the session, since a request or reply may be lost or late, and ask for a new one. */
void channel_end_session(struct channel *channel);
/* Put an attempt on `sent`, and probe the server if its reply takes long. */
void channel_await_reply(struct channel *channel, struct rpc_call *call);
/* Whether the server has left the channel's hellos or probes unanswered for too long. */
bool channel_is_silent(const struct channel *channel);

/* ---- call.c ---- */

/* Give the call its outcome. The callback follows when its attempt is over. */
void call_decide(struct rpc_call *call, struct weft_outcome outcome);
/* End the call with @p status, unless it has an outcome already. */
void call_abort(struct rpc_call *call, int status);
/* Run the callback of a decided call that waits for no event, and free or abandon the call. */
void call_finish(struct rpc_call *call);
void call_free(struct rpc_call *call);

/* ---- attempt.c ---- */

/* Set the event handlers of a new call object. */
void attempt_init(struct rpc_call *call);
/* Send the queued calls in order. If the engine refuses one, pause the channel. */
void attempts_send(struct channel *channel);
/* Cancel the attempt's PUT and unlink its entries. Each that is active gives a final event. */
void attempt_end(struct rpc_call *call);
/* Tell the server that the caller has given up, and keep the call until the service has ended it.
 */
void attempt_abandon(struct rpc_call *call);

/* ---- order.c ---- */

/* Queue a new call on its channel, or block it behind an abandoned call that it conflicts with. */
void order_admit(struct rpc_call *call);
/* From now on, new calls that conflict with @p call are blocked. It may be added twice. */
void order_add_abandoned(struct rpc_call *call);
/* The service cannot run @p call any more, so queue the calls that waited only for it. */
void order_remove_abandoned(struct rpc_call *call);

#endif
