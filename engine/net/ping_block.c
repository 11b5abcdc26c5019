#include "engine/net/ping_block.h"

#include <errno.h>
#include <string.h>

#include "engine/abi/sized.h"
#include "engine/link/wire/bytes.h"
#include "engine/net/nid.h"

#define PING_MAGIC    0x70696e67U
#define TRAILER_MAGIC 0x74666577U /* "weft" */
#define STATUS_UP     0x15aac0deU
#define STATUS_DOWN   0xdeadfaceU
#define MOST_ENTRIES  4096U

enum block_offset {
	AT_MAGIC = 0,
	AT_FEATURES = 4,
	AT_PID = 8,
	AT_COUNT = 12,
	AT_ENTRIES = 16,
	ENTRY_AT_STATUS = 8,
	ENTRY_BYTES = 16,
	TRAILER_AT_PID = 4,
	TRAILER_AT_HOST = 8,
	TRAILER_AT_NID = 16,
	TRAILER_BYTES = 24,
	STATUS_BYTES = 4,
};

bool ping_lists(const struct ping *ping, struct weft_nid nid)
{
	for (uint32_t i = 0; i < ping->count; i++)
		if (ping->rails[i].nid.value == nid.value)
			return true;
	return false;
}

void ping_add_rail(struct ping *ping, struct weft_nid nid, bool up)
{
	if (ping->count < WEFT_MAX_RAILS && nid_is_on_network(nid) && !ping_lists(ping, nid))
		ping->rails[ping->count++] = (struct weft_rail){nid, up ? WEFT_RAIL_UP : 0, 0};
}

static uint8_t *encode_entry(uint8_t *to, struct weft_nid nid, uint32_t status)
{
	store_le64(to, nid.value);
	store_le64(to + ENTRY_AT_STATUS, status);
	return to + ENTRY_BYTES;
}

uint32_t ping_encode(uint8_t to[PING_OWN_MAXIMUM], const struct ping *ping)
{
	uint8_t *next = encode_entry(to + AT_ENTRIES, nid_make(NET_LO, 0, 0), ping->sequence);

	store_le32(to + AT_MAGIC, PING_MAGIC);
	store_le32(to + AT_FEATURES, ping->features);
	store_le32(to + AT_PID, ping->pid);
	store_le32(to + AT_COUNT, 1 + ping->count);
	for (const struct weft_rail *rail = ping->rails; rail < ping->rails + ping->count; rail++)
		next = encode_entry(next, rail->nid, rail->flags ? STATUS_UP : STATUS_DOWN);
	if (!ping->from_weft)
		return (uint32_t)(next - to);
	store_le32(next, TRAILER_MAGIC);
	store_le32(next + TRAILER_AT_PID, ping->shm.pid);
	store_le64(next + TRAILER_AT_HOST, ping->host);
	store_le64(next + TRAILER_AT_NID, ping->shm.nid.value);
	next += TRAILER_BYTES;
	if (!ping->shm_is_down)
		return (uint32_t)(next - to);
	store_le32(next, STATUS_DOWN);
	return (uint32_t)(next - to) + STATUS_BYTES;
}

static void decode_trailer(const uint8_t *from, size_t length, struct ping *ping)
{
	const struct weft_process shm = {
		{load_le64(from + TRAILER_AT_NID)}, load_le32(from + TRAILER_AT_PID), 0};

	ping->from_weft = true;
	ping->host = load_le64(from + TRAILER_AT_HOST);
	if (nid_type(shm.nid) == NET_SHM)
		ping->shm = shm;
	ping->shm_is_down = length >= TRAILER_BYTES + STATUS_BYTES &&
	                    load_le32(from + TRAILER_BYTES) == STATUS_DOWN;
}

bool ping_decode(const uint8_t *from, size_t length, struct weft_nid wanted, struct ping *ping)
{
	size_t at = AT_ENTRIES + ENTRY_BYTES;
	uint32_t entries;
	bool swapped;

	if (length < at)
		return false;
	swapped = load_le32(from) != PING_MAGIC;
	entries = load32(from + AT_COUNT, swapped);
	*ping = (struct ping){.features = load32(from + AT_FEATURES, swapped),
	                      .sequence = load32(from + AT_ENTRIES + ENTRY_AT_STATUS, swapped),
	                      .pid = load32(from + AT_PID, swapped)};
	if (load32(from, swapped) != PING_MAGIC || !(ping->features & PING_HAS_STATUS) ||
	    entries == 0 || entries > MOST_ENTRIES ||
	    nid_type((struct weft_nid){load64(from + AT_ENTRIES, swapped)}) != NET_LO)
		return false;
	/*
	 * The block may have been truncated to the receive buffer. Use the entries that are whole.
	 */
	for (; --entries && at + ENTRY_BYTES <= length; at += ENTRY_BYTES) {
		const struct weft_nid nid = {load64(from + at, swapped)};

		if (ping->count == WEFT_MAX_RAILS && nid.value == wanted.value &&
		    nid_is_on_network(nid) && !ping_lists(ping, nid))
			ping->count--;
		ping_add_rail(ping, nid, load32(from + at + ENTRY_AT_STATUS, swapped) == STATUS_UP);
	}
	if (at + TRAILER_BYTES <= length && load_le32(from + at) == TRAILER_MAGIC)
		decode_trailer(from + at, length - at, ping);
	return true;
}

uint32_t ping_node_flags(uint32_t features)
{
	return ((features & PING_ONE_PEER) == PING_ONE_PEER ? WEFT_NODE_MULTI_RAIL : 0) |
	       (features & PING_NO_ROUTING ? 0 : WEFT_NODE_ROUTER);
}

int weft_ping_read(const void *block, size_t length, struct weft_node *out)
{
	struct weft_node node = {0};
	struct ping ping;

	if (!block || !ping_decode(block, length, (struct weft_nid){0}, &ping))
		return -EPROTO;
	node.flags = ping_node_flags(ping.features);
	node.pid = ping.pid;
	node.rail_count = ping.count;
	memcpy(node.rails, ping.rails, sizeof(node.rails));
	if (ping.shm.nid.value && node.rail_count < WEFT_MAX_RAILS)
		node.rails[node.rail_count++] =
			(struct weft_rail){ping.shm.nid, ping.shm_is_down ? 0 : WEFT_RAIL_UP, 0};
	return SIZED_WRITE(out, &node);
}
