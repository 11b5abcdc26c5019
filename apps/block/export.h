/* One export, as all workers share it. */
#ifndef APPS_BLOCK_EXPORT_H
#define APPS_BLOCK_EXPORT_H

#include "block/lease.h"
#include "block/spec.h"
#include "block/thread.h"

#include <stdatomic.h>

/* A handle is random, but for its low bits, which are the index of its export. */
#define HANDLE_INDEX_MASK UINT64_C(0xff)
#define NO_HANDLE         UINT64_MAX

static_assert(MAX_EXPORTS <= HANDLE_INDEX_MASK, "NO_HANDLE names no export");

struct block_export {
	const struct export_spec *spec;
	uint32_t index;
	uint64_t store_id;
	_Atomic uint64_t size;
	_Atomic uint64_t handle;       /* of the gateways that have no lease */
	_Atomic uint64_t lease_handle; /* or NO_HANDLE */
	_Atomic uint64_t write_handle; /* the one of those two that may write now, or NO_HANDLE */
	/* See opening.c. */
	_Atomic uint32_t era;
	_Atomic uint32_t changes[2];
	_Atomic uint32_t openings;

	/* RAM. */
	uint8_t *memory;
	_Atomic uint64_t *written; /* a bit for each page; the others hold zeros */
	_Atomic bool zeroing;

	/* A file or a device. */
	int fd;
	uint32_t sector; /* a device's; 1 for a file */
	_Atomic bool said_shrunk;
	_Atomic bool closing;
	struct lease lease;
	struct job_thread sync_thread;
	struct job_thread space_thread;
};

static inline bool export_is_ram(const struct block_export *export)
{
	return export->spec->ram_bytes != 0;
}

static inline bool export_is_device(const struct block_export *export)
{
	return export->sector > 1;
}

static inline bool export_has_handle(const struct block_export *export, uint64_t handle)
{
	return handle == atomic_load(&export->handle) ||
	       handle == atomic_load(&export->lease_handle);
}

#endif
