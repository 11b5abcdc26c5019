/* Chooses the source port of each connection to a TCP server. */
#include "nfs/ports.h"

#include <stddef.h>
#include <sys/param.h>

/* Step between one host's ports. Coprime to PORT_COUNT, and far from adjacent hosts' ports. */
#define STRIDE 137U
/* A closed connection's port stays reserved for as long as Linux's server caches a reply. */
#define RESERVED_MS 120000U

/* The largest distance between XIDs of one connection; stricter if a match would close it. */
#define CLOSED_XID_WINDOW (1U << 26)
#define OPEN_XID_WINDOW   (1U << 16)

/* How many calls @p xid precedes @p newer by, in whichever byte order gives the smaller count. */
static uint32_t calls_before(uint32_t xid, uint32_t newer)
{
	return MIN(newer - xid, __builtin_bswap32(newer) - __builtin_bswap32(xid));
}

int ports_find_earlier(const struct ports *ports, uint32_t address, uint32_t xid)
{
	uint32_t nearest = UINT32_MAX;
	int found = -1;

	for (uint32_t i = 0; i < PORT_COUNT; i++) {
		const struct port_use *const use = &ports->uses[i];
		const bool is_open = use->session != NULL;
		const uint32_t behind = calls_before(xid, use->newest_xid);
		/*
		 * An open connection matches only XIDs that it has passed. Otherwise two live
		 * connections could keep closing each other.
		 */
		const uint32_t distance =
			is_open ? behind : MIN(behind, calls_before(use->newest_xid, xid));

		if (use->address != address || (!is_open && use->reserved_until_ms == 0) ||
		    distance >= (is_open ? OPEN_XID_WINDOW : CLOSED_XID_WINDOW) ||
		    distance >= nearest)
			continue;
		nearest = distance;
		found = (int)i;
	}
	return found;
}

uint32_t ports_list_free(const struct ports *ports, uint32_t address, uint64_t now_ms,
                         uint16_t indexes[PORT_COUNT])
{
	uint32_t count = 0;

	/* Ports that are reserved for another client's reconnection come last. */
	for (int reserved = 0; reserved <= 1; reserved++) {
		for (uint32_t i = 0; i < PORT_COUNT; i++) {
			const uint32_t index = (address % PORT_COUNT + i * STRIDE) % PORT_COUNT;
			const struct port_use *const use = &ports->uses[index];

			if (use->session == NULL && (use->address != address &&
			                             now_ms < use->reserved_until_ms) == reserved)
				indexes[count++] = (uint16_t)index;
		}
	}
	return count;
}

void port_take(struct port_use *use, struct session *session, uint32_t address, uint32_t xid)
{
	*use = (struct port_use){.session = session, .address = address, .newest_xid = xid};
}

void port_note_call(struct port_use *use, uint32_t xid)
{
	if (calls_before(xid, use->newest_xid) >= calls_before(use->newest_xid, xid))
		use->newest_xid = xid;
}

void port_release(struct port_use *use, uint64_t now_ms)
{
	use->session = NULL;
	use->reserved_until_ms = now_ms + RESERVED_MS;
}
