/*
 * A kernel takes ping and brw requests only while a session has it serve such a test. So with
 * --selftest the client is also a console, with a session of that one node.
 */
#ifndef APPS_PERF_CONSOLE_H
#define APPS_PERF_CONSOLE_H

#include "perf/client.h"
#include "selftest/call.h"

#include <stdbool.h>
#include <time.h>

struct console {
	struct client *client;
	struct st_call rpc;
	struct st_message order;
	struct st_session_id session;
	bool has_session;
	bool busy;
	time_t last_order_s;
};

/** A node that is in another console's session is left in it. One that is silent fails the client.
 */
void console_open(struct console *console, struct client *client, bool serves_brw);

/** Call it often, or the session times out. */
void console_keep(struct console *console);

/** Also for one that is all zero. */
void console_close(struct console *console);

#endif
