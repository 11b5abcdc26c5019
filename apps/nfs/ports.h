/*
 * Which source port a client's connection to the TCP server gets.
 *
 * Under NFSv3 and v4.0, a server recognises a retransmitted call by its source port and XID, and
 * answers it from its reply cache. So a client that reconnects needs the port that it had. An RDMA
 * client's own port changes each time, and one host may have several connections. What tells them
 * apart is that each counts its XIDs up from a random start.
 */
#ifndef APPS_NFS_PORTS_H
#define APPS_NFS_PORTS_H

#include <stdbool.h>
#include <stdint.h>

/* As many as Linux's own client has, from 665 to 1023. */
#define PORT_COUNT 359U

struct session;

/** The connection that last used one port. */
struct port_use {
	struct session *session; /* NULL once it has closed */
	uint32_t address;        /* the client's, in the host's byte order */
	uint32_t newest_xid;
	uint64_t reserved_until_ms; /* zero if the port has never been used */
};

/** It starts as zeroes. An index is a port's distance from the first. */
struct ports {
	struct port_use uses[PORT_COUNT];
};

/**
 * The index of the connection that a client's new one replaces, judging by the XID of its first
 * call; or -1. That connection may still be open, if the client's disconnect was lost.
 */
int ports_find_earlier(const struct ports *ports, uint32_t address, uint32_t xid);

/**
 * All indexes that no session has, in the order in which a new client is to try them. The order
 * follows from @p address, so that a restarted gateway repeats its choice. Returns their number.
 */
uint32_t ports_list_free(const struct ports *ports, uint32_t address, uint64_t now_ms,
                         uint16_t indexes[PORT_COUNT]);

void port_take(struct port_use *use, struct session *session, uint32_t address, uint32_t xid);

void port_note_call(struct port_use *use, uint32_t xid);

void port_release(struct port_use *use, uint64_t now_ms);

#endif
