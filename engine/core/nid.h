/* The parts of a NID. */
#ifndef WEFT_CORE_NID_H
#define WEFT_CORE_NID_H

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

static inline bool process_equal(struct weft_process a, struct weft_process b)
{
	return a.nid.value == b.nid.value && a.pid == b.pid;
}

/* For one call of a log function. */
#define NID_TEXT(nid)         weft_nid_format(nid, (char[WEFT_NID_TEXT]){0})
#define PROCESS_TEXT(process) weft_process_format(process, (char[WEFT_PROCESS_TEXT]){0})

#endif
