/* The calling side. */
#ifndef WEFT_RPC_CLIENT_H
#define WEFT_RPC_CLIENT_H

#include "engine/rpc/layer.h"

struct weft_client {
	struct weft_worker *worker;
	struct weft_client_opts opts;
	struct slab calls;
	struct list queued;
	struct list sent; /* oldest first */
	struct timer pause;
	struct timer patience;
	uint64_t probed_ns;
	uint64_t progress_ns; /* see weft_client_silence_ms() */
	uint64_t key;         /* for its hellos */
	struct list link;
	struct coalesced_msg freeing;
	bool is_unanswered; /* a call has started since then */
	bool stopped;
	bool closed; /* by the host, which may do that at any time until the engine is gone */

	bool in_session;
	uint32_t sessions; /* so far */
	struct session_name session;
	bool probing; /* with what follows, which otherwise serves the hello */
	struct listener on_hello_sent;
	struct listener on_welcome;
	struct weft_op_id hello_op; /* these two are zero once they have ended */
	struct weft_entry_id welcome_entry;
	uint64_t hello_bits;
	uint8_t hello[HEAD_BYTES + LONGEST_PROBE];
	uint8_t welcome[LONGEST_PROBE];
};

static inline void client_note_progress(struct weft_client *client)
{
	client->progress_ns = client->worker->reactor.now_ns;
	client->is_unanswered = false;
}

/* client.c */
/* Send what is queued, or first ask for a session. */
void client_advance(struct weft_client *client);
void client_pause(struct weft_client *client, uint32_t ms);
/* Some request or reply may be lost, or late: send no more until there is a new session. */
void client_doubt(struct weft_client *client);
void client_lose_link(struct weft_client *client, struct weft_process neighbour);
/* Cancel all that it does. Returns whether some of that has yet to end. */
bool client_stop(struct weft_client *client);
void client_free(struct weft_client *client);
void client_free_if_done(struct weft_client *client);

/* call.c */
void calls_send(struct weft_client *client);
/* The server is done with all that was sent. */
void calls_take_back(struct weft_client *client);
void calls_cancel(struct weft_client *client, int status);
uint64_t calls_oldest_sent_ns(const struct weft_client *client);
/* Write the bits of those that have been sent, and return the length. */
uint32_t calls_list(const struct weft_client *client, uint8_t *to);
/* The server is working on these: count them as sent just now. */
void calls_refresh(struct weft_client *client, const uint8_t *bits, uint32_t length);
size_t call_size(void);

struct call_view {
	uint64_t started_ns;
	const struct timer *deadline;
	uint32_t length;
	bool sent;
};

/* False if that place of `calls` has none that waits. */
bool call_look_at(const struct weft_client *client, uint32_t index, struct call_view *view);

#endif
