/* The RPC client: client.c manages its session, and call.c its calls. */
#ifndef WEFT_RPC_CLIENT_H
#define WEFT_RPC_CLIENT_H

#include "engine/rpc/layer.h"

struct weft_client {
	struct weft_worker *worker;
	struct weft_client_opts opts;
	struct slab calls;
	struct list queued;       /* calls that wait to be sent */
	struct list sent;         /* calls that wait for a reply, in the order of `sent_ns` */
	struct timer pause_timer; /* while this runs, no call or hello is sent */
	struct timer probe_timer;
	uint64_t probed_ns;
	uint64_t progress_ns; /* the time from which weft_client_silence_ms() counts */
	uint64_t key;         /* the random key that is sent in each hello */
	struct list link;
	struct coalesced_msg free_msg;
	bool awaits_reply; /* a call has started since the server last showed progress */
	bool stopped;
	bool closed; /* weft_client_close() has been called, which may be after client_stop() */

	bool in_session;
	uint32_t sessions; /* the number of sessions granted so far */
	uint8_t session[SESSION_BYTES];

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

struct rpc_call {
	struct thread_msg msg;
	struct weft_client *client;
	uint64_t id;
	struct weft_call given;
	struct weft_outcome outcome;
	struct mem_ref *mem_refs;
	struct list link;
	struct timer deadline;
	uint64_t started_ns;
	bool open;
	bool decided;      /* `outcome` is set, and the callback waits only for `pending` events */
	bool may_have_run; /* the service may have run an earlier attempt */

	/* The current attempt. */
	bool may_run;     /* the request may have been sent, and no reply has arrived */
	uint32_t pending; /* final events still to come, from the PUT and the entries */
	uint32_t session; /* the client's `sessions` when the request was sent */
	uint64_t bits;
	uint64_t sent_ns; /* when the request was sent, or last confirmed by a keepalive */
	struct rpc_handler on_sent;
	struct rpc_handler on_reply;
	struct rpc_handler on_data;
	struct weft_op_id op;
	struct weft_entry_id reply_entry;
	struct weft_entry_id data_entry;
	struct iovec iov[2];
	uint8_t head[HEAD_BYTES + WEFT_RPC_MAX_REQUEST];
};

/* Record that the server has replied, or has confirmed that it is working on a call. */
static inline void client_note_progress(struct weft_client *client)
{
	client->progress_ns = client->worker->reactor.now_ns;
	client->awaits_reply = false;
}

/* Describe a single-use entry for the server's PUT or GET, as @p access says, at @p bits. */
static inline struct weft_entry client_entry(const struct weft_client *client, uint32_t access,
                                             uint64_t bits, const struct rpc_handler *handler,
                                             const void *addr, uint32_t length)
{
	return (struct weft_entry){.size = sizeof(struct weft_entry),
	                           .flags = access | WEFT_ENTRY_AUTO_UNLINK,
	                           .source = client->opts.server,
	                           .portal = WEFT_RPC_REPLY_PORTAL,
	                           .threshold = 1,
	                           .match_bits = bits,
	                           .cookie = cookie_of(handler),
	                           .addr = (void *)(uintptr_t)addr,
	                           .length = length};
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

/* Send the queued calls, or a hello if the client has no session. */
void client_advance(struct weft_client *client);
/* Send no call or hello for @p ms, and then call client_advance(). */
void client_pause(struct weft_client *client, uint32_t ms);
/* Stop using the session, since a request or reply may be lost or late, and ask for a new one. */
void client_end_session(struct weft_client *client);
/* End the session if the lost link to @p neighbour may have carried calls that are in flight. */
void client_lose_link(struct weft_client *client, struct weft_process neighbour);
/* Cancel all calls and refuse new ones. Returns whether events are still to come. */
bool client_stop(struct weft_client *client);
void client_free(struct weft_client *client);
/* If the client is closed and nothing is in flight, free it later in this poll or the next. */
void client_free_if_done(struct weft_client *client);

/* ---- call.c ---- */

/* Send the queued calls in order. If the engine refuses one, pause the client. */
void calls_send(struct weft_client *client);
/* End the attempts that are in flight. A new session has begun, so they will get no reply. */
void calls_end_attempts(struct weft_client *client);
/* End every open call with @p status. */
void calls_cancel(struct weft_client *client, int status);

#endif
