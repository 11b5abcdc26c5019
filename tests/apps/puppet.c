/*
 * An LNet node that does what its standard input says, so that a script can play the other
 * side of any protocol. Usage: puppet NID PORT
 *
 *   put    NID PORTAL BITS HEX       prints nothing
 *   ping   NID PORTAL BITS HEX       a put with the user data of a benchmark's ping
 *   get    NID PORTAL BITS LENGTH    prints "fetched PORTAL BITS HEX"
 *   sink   -   PORTAL BITS LENGTH    prints "received PORTAL BITS HEX" for each PUT
 *   source -   PORTAL BITS HEX       prints nothing
 *
 * A sink takes COUNT messages if "-" is a number. An operation that fails prints "failed".
 */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft/weft.h>

#define MAX_LINE (2 * WEFT_MAX_MESSAGE + 256)

static const char digits[] = "0123456789abcdef";

static void check(bool ok, const char *what)
{
	if (!ok) {
		fprintf(stderr, "puppet: %s\n", what);
		exit(EXIT_FAILURE);
	}
}

static void print(const char *verb, const struct weft_event *event, const uint8_t *bytes)
{
	printf("%s %u %" PRIu64 " ", verb, event->portal, event->match_bits);
	for (uint32_t i = 0; bytes != NULL && i < event->length; i++) {
		putchar_unlocked(digits[bytes[i] >> 4]);
		putchar_unlocked(digits[bytes[i] & 15]);
	}
	putchar('\n');
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	uint8_t *const bytes = (uint8_t *)(uintptr_t)event->cookie;

	(void)worker;
	(void)arg;
	if (event->type > WEFT_EVENT_UNLINKED)
		return;
	if (event->status != 0 && event->type <= WEFT_EVENT_GET_DONE)
		print("failed", event, NULL);
	else if (event->type == WEFT_EVENT_GET_DONE)
		print("fetched", event, bytes);
	else if (event->status == 0 && event->type == WEFT_EVENT_PUT_RECEIVED)
		print("received", event, bytes + event->offset);
	if (event->flags & WEFT_EVENT_FINAL)
		free(bytes);
}

static uint8_t nibble(char digit)
{
	return (uint8_t)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
}

static const char *next_word(char **line)
{
	const char *const word = strsep(line, " ");

	check(word != NULL, "a command has five words");
	return word;
}

static void run_command(struct weft_worker *worker, char *line)
{
	const char *const verb = next_word(&line);
	const char *const target = next_word(&line);
	const uint32_t portal = (uint32_t)strtoul(next_word(&line), NULL, 10);
	const uint64_t bits = strtoull(next_word(&line), NULL, 10);
	const char *const data = next_word(&line);
	const bool is_ping = strcmp(verb, "ping") == 0;
	const bool is_put = is_ping || strcmp(verb, "put") == 0;
	const bool is_sink = strcmp(verb, "sink") == 0;
	const bool is_source = strcmp(verb, "source") == 0;
	const size_t length = is_put || is_source ? strlen(data) / 2 : strtoul(data, NULL, 10);
	const uint32_t count = is_sink && *target != '-' ? (uint32_t)strtoul(target, NULL, 10) : 1;
	uint8_t *const bytes = calloc(length * count + 1, 1);
	struct weft_op op = {.size = sizeof(op),
	                     .portal = portal,
	                     .match_bits = bits,
	                     .user_data = is_ping ? (uint64_t)length << 32 : 0,
	                     .cookie = (uintptr_t)bytes,
	                     .addr = bytes,
	                     .length = length};
	const struct weft_entry entry = {
		.size = sizeof(entry),
		.flags = (is_sink ? WEFT_ENTRY_PUT : WEFT_ENTRY_GET) | WEFT_ENTRY_AUTO_UNLINK,
		.portal = portal,
		.threshold = count,
		.match_bits = bits,
		.cookie = (uintptr_t)bytes,
		.addr = bytes,
		.length = length * count,
	};
	int rc;

	check(bytes != NULL, "out of memory");
	for (size_t i = 0; (is_put || is_source) && i < length; i++)
		bytes[i] = (uint8_t)(nibble(data[2 * i]) << 4 | nibble(data[2 * i + 1]));
	if (is_sink || is_source) {
		check(weft_post(worker, &entry, NULL) == 0, "cannot post");
		return;
	}
	check(weft_nid_parse(target, &op.target.nid, NULL) == 0, "not a NID");
	while ((rc = (is_put ? weft_put : weft_get)(worker, &op, NULL)) == -EAGAIN)
		weft_wait(worker, 64, WEFT_FOREVER);
	check(rc == 0, "cannot send");
}

/* Returns false at the end of the input. */
static bool read_commands(struct weft_worker *worker)
{
	static char text[MAX_LINE];
	static size_t used;
	const ssize_t got = read(STDIN_FILENO, text + used, sizeof(text) - used);
	char *line = text;
	char *end;

	if (got <= 0)
		return false;
	used += (size_t)got;
	for (; (end = memchr(line, '\n', (size_t)(text + used - line))) != NULL; line = end + 1) {
		*end = '\0';
		run_command(worker, line);
	}
	used -= (size_t)(line - text);
	memmove(text, line, used);
	return true;
}

int main(int argc, char **argv)
{
	struct weft_nid nid;
	struct weft_engine_opts opts = {.size = sizeof(opts),
	                                .nids = &nid,
	                                .nid_count = 1,
	                                .workers = 1,
	                                .on_event = on_event};
	struct weft_engine *engine;
	struct weft_error error;

	check(argc == 3 && weft_nid_parse(argv[1], &nid, NULL) == 0, "give a NID and a port");
	opts.port = (uint32_t)strtoul(argv[2], NULL, 10);
	check(weft_engine_create(&opts, &engine, &error) == 0, error.text);
	struct weft_worker *const worker = weft_engine_worker(engine, 0);
	struct pollfd fds[] = {{.fd = STDIN_FILENO, .events = POLLIN},
	                       {.fd = weft_worker_fd(worker), .events = POLLIN}};

	puts("ready");
	do {
		weft_poll(worker, 64);
		fflush(stdout);
		poll(fds, 2, weft_arm(worker) == 0 ? -1 : 0);
	} while (fds[0].revents == 0 || read_commands(worker));
	weft_engine_destroy(engine, 0);
	return EXIT_SUCCESS;
}
