/* One export, as all workers share it. */
#ifndef APPS_BLOCK_EXPORT_H
#define APPS_BLOCK_EXPORT_H

#include "block/spec.h"

#include <stdatomic.h>

struct block_export {
	const struct export_spec *spec;
	uint64_t size;
	uint64_t store_id;
	_Atomic uint32_t era;
	_Atomic uint32_t changes[2];
	_Atomic uint32_t openings;

	/* RAM. */
	uint8_t *memory;
	_Atomic uint64_t *written; /* a bit for each page; the others hold zeros */
	_Atomic bool zeroing;

	/* A file or a device. */
	int fd;
	uint32_t sector;     /* a device's; 1 for a file */
	_Atomic bool failed; /* a sync did, so acknowledged writes may be gone */
	/* Workers sync in turn, by ticket. */
	_Atomic uint32_t next_ticket;
	_Atomic uint32_t served_ticket;
	_Atomic uint64_t ticket_holders; /* a bit for each worker that waits */
};

static inline bool export_is_ram(const struct block_export *export)
{
	return export->spec->ram_bytes != 0;
}

#endif
