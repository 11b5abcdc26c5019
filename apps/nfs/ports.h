/*
 * Chooses the source port of each client's connection to a TCP server.
 *
 * Under NFSv3 and v4.0, the server's reply cache recognises a retransmission by source port and
 * XID, so a client that reconnects must get its old port back. An RDMA client's own port changes
 * each time, and one host may have several connections. They are told apart by their XIDs, which
 * each connection counts up from a random start.
 */
#ifndef APPS_NFS_PORTS_H
#define APPS_NFS_PORTS_H

#include <stdbool.h>
#include <stdint.h>

/* The size of the range that Linux's NFS client uses, ports 665 to 1023. */
#define PORT_COUNT 359U

struct session;

/* The connection that last used a port. */
struct port_use {
	struct session *session; /* NULL once the connection has closed */
	uint32_t address;        /* the client's IPv4 address, in host byte order */
	uint32_t newest_xid;
	uint64_t reserved_until_ms; /* when the reservation ends; zero if never used */
};

/* All source ports, indexed by their offset from the first. Initialise it to zero. */
struct ports {
	struct port_use uses[PORT_COUNT];
};

/**
 * Returns the index of the connection that a client's new one replaces, judging by its first XID,
 * or -1. The old connection may still be open, if the client's disconnect was lost.
 */
int ports_find_earlier(const struct ports *ports, uint32_t address, uint32_t xid);

/**
 * List the indexes of unused ports in the order to try them, and return their number. The order
 * depends on @p address, so that a restarted gateway makes the same choice.
 */
uint32_t ports_list_free(const struct ports *ports, uint32_t address, uint64_t now_ms,
                         uint16_t indexes[PORT_COUNT]);

/** Assign the port to a session whose first call has @p xid. */
void port_take(struct port_use *use, struct session *session, uint32_t address, uint32_t xid);

/** Record the XID of a later call, if it is the newest so far. */
void port_note_call(struct port_use *use, uint32_t xid);

/** Free the port, but reserve it for the same client for a while. */
void port_release(struct port_use *use, uint64_t now_ms);

#endif
