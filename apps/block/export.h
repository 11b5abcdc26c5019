/* The state of one export, which all workers share. */
#ifndef APPS_BLOCK_EXPORT_H
#define APPS_BLOCK_EXPORT_H

#include "block/lease.h"
#include "block/spec.h"
#include "block/thread.h"

/* A handle is a random number whose low bits are the index of its export. */
#define HANDLE_INDEX_MASK UINT64_C(0xff)
#define NO_HANDLE         UINT64_MAX

static_assert(WEFT_MAX_EXPORTS <= HANDLE_INDEX_MASK, "NO_HANDLE names no export");

struct block_export {
	const struct weft_export *spec;
	uint32_t index;
	uint64_t store_id;
	_Atomic uint64_t size;
	_Atomic uint64_t handle;       /* given to gateways that have no lease */
	_Atomic uint64_t lease_handle; /* given to the lease holder; or NO_HANDLE */
	_Atomic uint64_t write_handle; /* whichever of those two may write now, or NO_HANDLE */
	/* The OPEN barrier; see barrier.c. */
	_Atomic uint32_t epoch;
	_Atomic uint32_t changes[2];
	_Atomic uint32_t waiting_opens;

	/* Only for a RAM export. */
	uint8_t *memory;
	_Atomic uint64_t *written; /* one bit per page; a page whose bit is clear holds zeros */
	_Atomic bool zeroing;

	/* Only for an export on a file or a block device. */
	int fd;
	uint32_t sector; /* a device's sector size; 1 for a file */
	_Atomic bool logged_shrink;
	_Atomic bool closing;
	struct lease lease;
	struct job_thread sync_thread;
	struct job_thread extent_thread;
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

/** Open and lock exports[index], retrying for up to 2 s. The caller closes `fd`, even on error. */
int file_open(struct block_export *exports, uint32_t index, struct weft_error *error);

/** Allocate a RAM export. The caller frees `written`, and the engine frees `memory`. */
int ram_open(struct block_export *export, struct weft_engine *engine, struct weft_error *error);

/** Returns an id of the file or device that stays the same across remounts, reboots and resizes. */
uint64_t store_id_of(int fd);

/** Returns a new random handle for the export with this index. */
uint64_t new_handle(uint32_t index);

/** Read up to @p room bytes from the start of a file. Returns their number, or -1. */
ssize_t read_small_file(const char *path, void *bytes, size_t room);

/** Returns 64 random bits. */
uint64_t random_id(void);

/** Returns the FNV-1a hash of @p count 64-bit words. */
uint64_t hash_words(const uint64_t *inputs, size_t count);

#endif
