/* DPDK's EAL as a guest sees it: adopted or started once, and asked for lcores. */
#ifndef WEFT_EAL_EAL_H
#define WEFT_EAL_EAL_H

#include <stdbool.h>
#include <stdint.h>

#include <weft/weft.h>

/* Adopt the host's EAL, or start one with one unpinned lcore. Any thread; the rest need it done. */
int eal_adopt_or_start(struct weft_error *error);

/* The user gave --no-huge, or the adopted EAL has no hugepages. */
bool eal_hugepages_refused(void);

/* Somebody chose the lcores' cores: the user, or the host whose EAL this is. */
bool eal_pinned(void);

/* This process is a fork of the one that started EAL, and has only the main lcore. */
bool eal_is_inherited(void);

uint32_t eal_lcore_count(void);

/* The NUMA node of lcore @p index, main first; the caller's if it is unpinned or past the last. */
int eal_lcore_node(uint32_t index);

typedef int eal_lcore_fn(uint32_t index, void *arg);

/*
 * Run @p body @p count times at once: index 0 on the caller, pinned meanwhile like the main lcore,
 * and the others on idle lcores. Returns the earliest non-zero result, or -ENODEV, having run
 * nothing, if too few lcores are idle.
 */
int eal_run(uint32_t count, eal_lcore_fn *body, void *arg);

#endif
