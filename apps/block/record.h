/*
 * What the target must remember about a store's write lease across a crash. It is a small file in
 * the state folder, named after the store's identity. A missing or damaged one reads as empty,
 * and a gateway is then told that nothing is known of its lease.
 */
#ifndef APPS_BLOCK_RECORD_H
#define APPS_BLOCK_RECORD_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#define RECORD_SYNCED_LEASES 32U

struct lease_record {
	uint64_t lease;  /* no other gateway has written since this lease was granted; or zero */
	uint64_t failed; /* a lease whose sync failed, until it is repaired or reported; or zero */
	uint64_t synced[RECORD_SYNCED_LEASES]; /* the latest that ended with all writes durable */
};

const char *record_path(uint64_t store_id, char path[PATH_MAX]);

struct lease_record record_load(uint64_t store_id);

/** Make its folder, and check that it can be written. Errors: those of the file system. */
int record_prepare(uint64_t store_id);

/** Write it durably. Errors: those of the file system. */
int record_save(uint64_t store_id, const struct lease_record *record);

/** After a failed save: returns whether it is certain that no later start will read a lease. */
bool record_discard(uint64_t store_id);

#endif
