/*
 * The process's table of IPv6 addresses, which gives a NID's hash back its address and port.
 *
 * The table has a fixed size. An address that the application has named, or that a connection uses,
 * stays in it. Any other, such as the source of a routed message, is replaced when its room is
 * needed, least recently used first. Its NID keeps its value, and is whole again as soon as the
 * address is seen again. So a peer that names many addresses cannot keep another one out.
 *
 * The hash has a secret key, so that a peer can neither aim at another's entries nor find an
 * address with the same value. No function here takes a lock.
 */
#include "pmd/nid.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/random.h>

#include "base/compiler.h"

#define TABLE_ENTRIES (2 * NID_MAX_KEPT)
#define PROBES        32U
#define TAG_MASK      ((NID_IPV6_HAS_PORT << 1) - 1)
#define TAG_BITS      48U

/* nid_entry.state has the tag, which is the lower 48 bits of the NID, above these fields. */
#define STATE_TAG_SHIFT 16U
#define STATE_KEPT      0x8000U
#define STATE_HOLDS     0x7fffU
#define STATE_WRITING   1U /* no tag, and one hold */

__extension__ typedef unsigned __int128 uint128;

struct nid_entry {
	_Atomic uint64_t state; /* zero until the entry is first used */
	_Atomic uint64_t ip[2];
	_Atomic uint32_t port; /* one more than the port, or zero for none */
	_Atomic uint32_t used; /* the value of `insertions` at its last use */
};

/* An address and a port, in the form that an entry stores. */
struct endpoint {
	uint64_t ip[2];
	uint32_t port;
};

static struct nid_entry table[TABLE_ENTRIES];
static _Atomic uint32_t insertions;
static _Atomic uint32_t kept_count;
static uint128 key[4];
static pthread_once_t key_once = PTHREAD_ONCE_INIT;

static void draw_key(void)
{
	while (getrandom(key, sizeof(key), 0) < 0)
		continue;
}

static void fix_key(void)
{
	for (uint32_t i = 0; i < ARRAY_SIZE(key); i++)
		key[i] = (i ? key[i - 1] : 1) * ((uint128)HASH_MULTIPLIER << 64 | HASH_MULTIPLIER);
}

void nid_use_fixed_key(void)
{
	(void)pthread_once(&key_once, fix_key);
}

/* Multiply-shift hashing, which is strongly universal. The lowest bit keeps a tag from being zero.
 */
static uint64_t tag_of(const struct endpoint *endpoint)
{
	uint128 sum;

	(void)pthread_once(&key_once, draw_key);
	sum = key[0] + key[1] * endpoint->ip[0] + key[2] * endpoint->ip[1] +
	      key[3] * endpoint->port;
	return (uint64_t)(sum >> (128 - (TAG_BITS - 1))) | 1 |
	       (endpoint->port ? NID_IPV6_HAS_PORT : 0);
}

/* The entries that may have a tag, by double hashing. */
static struct nid_entry *probe(uint64_t tag, uint32_t turn)
{
	return &table[((tag >> 1) + turn * (tag >> TAG_BITS / 2 | 1)) % TABLE_ENTRIES];
}

/* Find the entry of @p tag, copy it to @p endpoint, and count that as a use. NULL if it has none.
 */
static struct nid_entry *find(uint64_t tag, struct endpoint *endpoint)
{
	for (uint32_t turn = 0; turn < PROBES && probe(tag, turn)->state; turn++) {
		struct nid_entry *entry = probe(tag, turn);

		if (entry->state >> STATE_TAG_SHIFT != tag)
			continue;
		*endpoint = (struct endpoint){{entry->ip[0], entry->ip[1]}, entry->port};
		/* The hash differs if another thread has replaced the entry during the copy. */
		if (tag_of(endpoint) != tag)
			continue;
		if (entry->used != insertions)
			entry->used = insertions;
		return entry;
	}
	return NULL;
}

/* An unused entry for @p tag, or else its least recently used one that is not held, or NULL. */
static struct nid_entry *choose_entry(uint64_t tag, uint64_t *state)
{
	const uint32_t now = insertions;
	struct nid_entry *oldest = NULL;

	for (uint32_t turn = 0; turn < PROBES; turn++) {
		struct nid_entry *entry = probe(tag, turn);
		const uint64_t seen = entry->state;

		if (seen & (STATE_KEPT | STATE_HOLDS))
			continue;
		if (!seen || !oldest ||
		    (int32_t)(now - entry->used) > (int32_t)(now - oldest->used)) {
			oldest = entry;
			*state = seen;
		}
		if (!seen)
			break;
	}
	return oldest;
}

static void insert(uint64_t tag, const struct endpoint *endpoint)
{
	struct nid_entry *entry;
	uint64_t state = 0;

	do
		entry = choose_entry(tag, &state);
	while (entry && !atomic_compare_exchange_strong(&entry->state, &state, STATE_WRITING));
	if (!entry)
		return;
	entry->ip[0] = endpoint->ip[0];
	entry->ip[1] = endpoint->ip[1];
	entry->port = endpoint->port;
	entry->used = ++insertions;
	entry->state = tag << STATE_TAG_SHIFT;
}

struct weft_nid nid_pack(struct nid_parts parts)
{
	const uint64_t number = (uint64_t)(uint16_t)parts.net << TAG_BITS;
	const uint64_t ipv4_form = parts.net >> 16 == NET_O2IB ? NID_O2IB_PORT : NID_TCP_PORT;
	struct endpoint wanted = {.port = parts.has_port ? parts.port + 1U : 0};
	struct endpoint found;
	uint64_t tag;

	if (ip_is_v4(parts.ip) && !parts.has_port)
		return (struct weft_nid){(uint64_t)parts.net << 32 | ip_v4(parts.ip)};
	if ((uint16_t)parts.net > NID_MAX_SHORT_NUMBER ||
	    (parts.net >> 16 != NET_TCP && (parts.net >> 16 != NET_O2IB || !ip_is_v4(parts.ip))))
		return (struct weft_nid){0};
	if (ip_is_v4(parts.ip))
		return (struct weft_nid){ipv4_form << NID_FORM_SHIFT | number |
		                         (uint64_t)parts.port << 32 | ip_v4(parts.ip)};
	memcpy(wanted.ip, &parts.ip, sizeof(wanted.ip));
	tag = tag_of(&wanted);
	if (!find(tag, &found))
		insert(tag, &wanted);
	else if (found.ip[0] != wanted.ip[0] || found.ip[1] != wanted.ip[1] ||
	         found.port != wanted.port)
		return (struct weft_nid){0};
	return (struct weft_nid){(uint64_t)NID_IPV6 << NID_FORM_SHIFT | number | tag};
}

struct nid_parts nid_unpack(struct weft_nid nid)
{
	struct nid_parts parts = {.net = nid_net(nid), .has_port = nid_has_port(nid)};
	struct endpoint found;

	if (!nid_is_ipv6(nid)) {
		parts.ip = ip_of_v4((uint32_t)nid.value);
		parts.port = parts.has_port ? (uint16_t)(nid.value >> 32) : 0;
		return parts;
	}
	parts.is_forgotten = !find(nid.value & TAG_MASK, &found);
	if (parts.is_forgotten)
		memset(&found, 0xff, sizeof(found));
	memcpy(&parts.ip, found.ip, sizeof(found.ip));
	parts.port = parts.has_port ? (uint16_t)(found.port - 1) : 0;
	return parts;
}

struct nid_entry *nid_hold(struct weft_nid nid)
{
	const uint64_t tag = nid.value & TAG_MASK;
	struct endpoint found;
	struct nid_entry *entry = nid_is_ipv6(nid) ? find(tag, &found) : NULL;
	uint64_t state = entry ? entry->state : 0;

	while (entry && state >> STATE_TAG_SHIFT == tag && (state & STATE_HOLDS) != STATE_HOLDS)
		if (atomic_compare_exchange_weak(&entry->state, &state, state + 1))
			return entry;
	return NULL;
}

void nid_release(struct nid_entry *entry)
{
	if (entry)
		entry->state--;
}

bool nid_keep(struct weft_nid nid)
{
	struct nid_entry *entry = nid_hold(nid);
	const bool kept = entry && ((entry->state & STATE_KEPT) || kept_count < NID_MAX_KEPT);

	if (kept && !(atomic_fetch_or(&entry->state, STATE_KEPT) & STATE_KEPT))
		kept_count++;
	nid_release(entry);
	return kept || !nid_is_ipv6(nid);
}
