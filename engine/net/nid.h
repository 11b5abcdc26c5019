/* The parts of a NID. */
#ifndef WEFT_NET_NID_H
#define WEFT_NET_NID_H

#include <stdbool.h>

#include <weft/weft.h>

/* LNet's numbers, and one that it does not use for shared memory. */
enum net_type {
	NET_TCP = 2,
	NET_O2IB = 5,
	NET_LO = 9,
	NET_SHM = 240,
};

static inline struct weft_nid nid_make(enum net_type type, uint16_t number, uint32_t address)
{
	return (struct weft_nid){(uint64_t)type << 48 | (uint64_t)number << 32 | address};
}

static inline uint32_t nid_type(struct weft_nid nid)
{
	return (uint32_t)(nid.value >> 48);
}

/* The type and the number together. */
static inline uint32_t nid_net(struct weft_nid nid)
{
	return (uint32_t)(nid.value >> 32);
}

/* Whether it means the same on every host. */
static inline bool nid_is_on_network(struct weft_nid nid)
{
	return nid_type(nid) && nid_type(nid) != NET_LO && nid_type(nid) < NET_SHM;
}

static inline bool process_equal(struct weft_process a, struct weft_process b)
{
	return a.nid.value == b.nid.value && a.pid == b.pid;
}

/* A network's name, such as "tcp1", somewhere in @p text. */
const char *net_format(uint32_t net, char text[WEFT_NID_TEXT]);

/* For one call of a log function. */
#define NID_TEXT(nid)         weft_nid_format(nid, (char[WEFT_NID_TEXT]){0})
#define NET_TEXT(net)         net_format(net, (char[WEFT_NID_TEXT]){0})
#define PROCESS_TEXT(process) weft_process_format(process, (char[WEFT_PROCESS_TEXT]){0})

#endif
