/* Lines that a peer can provoke, and so must not be able to flood the log with. */
#ifndef APPS_NFS_COMPLAINTS_H
#define APPS_NFS_COMPLAINTS_H

#include "common/text.h"

/** A budget of lines. It starts as zeroes. */
struct complaints {
	uint32_t count;
	uint64_t until_ms;
};

/** Say it, unless too much has been said of late. */
void complain(struct complaints *complaints, const char *format, ...) PRINTF(2, 3);

#endif
