/* The engine's interface to DPDK's EAL: start it once, and run functions on its lcores. */
#ifndef WEFT_EAL_EAL_H
#define WEFT_EAL_EAL_H

#include <stdbool.h>
#include <stdint.h>

#include <weft/weft.h>

/*
 * Adopt the application's EAL, or start one with a single unpinned lcore. Any thread may call this,
 * and it must succeed before the functions below are used.
 */
int eal_adopt_or_start(struct weft_error *error);

/* Whether the user gave --no-huge, or the adopted EAL runs without hugepages. */
bool eal_hugepages_refused(void);

/* Whether the lcores are on chosen cores: the user named them, or the EAL was adopted. */
bool eal_pinned(void);

/* Whether this process is a fork of the one that started EAL, and so has only the main lcore. */
bool eal_is_inherited(void);

/* Count the lcores that can run a worker, including the main lcore. */
uint32_t eal_lcore_count(void);

/*
 * Return the NUMA node of lcore number @p index, where the main lcore is 0. If the lcores are not
 * pinned or there are too few, return the calling thread's node.
 */
int eal_lcore_node(uint32_t index);

typedef int eal_lcore_fn(uint32_t index, void *arg);

/*
 * Run @p count instances of @p body in parallel. Index 0 runs on the calling thread, which takes
 * the main lcore's affinity meanwhile, and the others run on idle lcores. Returns the first
 * non-zero result, or -ENODEV without running anything if too few lcores are idle.
 */
int eal_run(uint32_t count, eal_lcore_fn *body, void *arg);

#endif
