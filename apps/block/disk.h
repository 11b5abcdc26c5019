/* Exports on a file or a device, through one io_uring for each worker. */
#ifndef APPS_BLOCK_DISK_H
#define APPS_BLOCK_DISK_H

#include "block/job.h"

#include <liburing.h>

struct disk {
	struct io_uring ring;
	bool is_open;
	uint32_t in_flight;
};

/** Errors are explained in @p error. */
int disk_open(struct disk *disk, struct weft_error *error);

/** Once nothing is in flight. Does nothing if it was never opened. */
void disk_close(struct disk *disk);

/** Have the export's sync thread reply to an OPEN or a GET_SIZE. */
void disk_describe(struct job *job);

/** Take a request that has been checked. */
void disk_serve(struct station *station, struct block_export *export, struct weft_request *request,
                const struct block_request *asked);

/** Submit what is new, and go on with what has completed. Returns whether anything had. */
bool disk_work(struct station *station);

/** Sleep until the ring or the worker has work. */
void disk_sleep(struct station *station);

#endif
