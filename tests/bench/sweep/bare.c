/*
 * The sweep without a library. On shared memory, a short message travels in the cache line that
 * announces it, and the receiver copies a longer one straight from the sender's source. On TCP it
 * is one send() and one recv() for each message, with no header. There are no portals, and only one
 * peer.
 */
#include "library.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

struct line {
	alignas(64) _Atomic uint64_t number; /* of the message, from 1 */
	uint8_t bytes[56];
};

/* What one process writes. */
struct half {
	struct line lines[SLOTS];
	uint8_t source[BUFFER_BYTES];
	uint8_t sink[BUFFER_BYTES];
};

static struct half *ours;
static const struct half *theirs;
static int connection;
static uint64_t sent;
static uint64_t received;
static uint64_t expected;
static struct receive {
	uint32_t slot;
	uint32_t offset;
	uint32_t length;
} receives[SLOTS];

static void connect_sockets(void)
{
	const struct sockaddr_in at = {.sin_family = AF_INET,
	                               .sin_port = htons(side.port),
	                               .sin_addr = {htonl(INADDR_LOOPBACK)}};
	const struct sockaddr *const any = (const struct sockaddr *)&at;
	const int fd = socket(AF_INET, SOCK_STREAM, 0);
	int on = 1;

	require(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0 &&
	                (side.is_client || (bind(fd, any, sizeof(at)) == 0 && listen(fd, 1) == 0)),
	        "cannot listen on loopback");
	swap_with_peer(&on, &on, sizeof(on));
	require(!side.is_client || connect(fd, any, sizeof(at)) == 0, "cannot connect on loopback");
	connection = side.is_client ? fd : accept(fd, NULL, NULL);
}

/* The source is always shared memory, since there is no one-copy transfer from any other. */
const char *library_open(void)
{
	struct half *halves;

	require(ftruncate(side.shared_file, 2 * sizeof(*halves)) == 0,
	        "cannot allocate shared memory");
	halves = mmap(NULL, 2 * sizeof(*halves), PROT_READ | PROT_WRITE, MAP_SHARED,
	              side.shared_file, 0);
	require(halves != MAP_FAILED, "cannot map shared memory");
	ours = &halves[side.is_client];
	theirs = &halves[!side.is_client];
	for (uint32_t slot = 0; slot < SLOTS; slot++)
		side.sources[slot] = ours->source;
	side.sink = ours->sink;
	if (side.on_tcp)
		connect_sockets();
	return "";
}

void library_expect(uint32_t slot, uint32_t offset, uint32_t length)
{
	receives[expected++ % SLOTS] = (struct receive){slot, offset, length};
}

void library_send(uint32_t slot, uint32_t offset, uint32_t length)
{
	struct line *const line = &ours->lines[sent++ % SLOTS];

	/* sweep.c reuses a slot only after a reply has shown that its message was received. */
	side.source_is_free[slot] = true;
	if (side.on_tcp) {
		require(send(connection, ours->source + offset, length, MSG_NOSIGNAL) == length,
		        "cannot send");
		return;
	}
	if (length <= sizeof(line->bytes))
		memcpy(line->bytes, ours->source + offset, length);
	atomic_store_explicit(&line->number, sent, memory_order_release);
}

/* Receive what is there of the next message, and return whether it is now complete. */
static bool receive_some(struct receive *next)
{
	const struct line *const line = &theirs->lines[received % SLOTS];
	uint8_t *const to = side.sink + next->offset;

	if (side.on_tcp) {
		const ssize_t length = recv(connection, to, next->length, MSG_DONTWAIT);

		require(length > 0 || (length < 0 && errno == EAGAIN), "cannot receive");
		next->offset += length > 0 ? (uint32_t)length : 0;
		next->length -= length > 0 ? (uint32_t)length : 0;
		return !next->length;
	}
	/* Pairs with the release in library_send(). */
	if (atomic_load_explicit(&line->number, memory_order_acquire) != received + 1)
		return false;
	memcpy(to,
	       next->length <= sizeof(line->bytes) ? line->bytes : theirs->source + next->offset,
	       next->length);
	return true;
}

void library_poll(void)
{
	if (received < expected && receive_some(&receives[received % SLOTS]))
		side.arrived[receives[received++ % SLOTS].slot] = true;
}
