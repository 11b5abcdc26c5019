/* Opening the export, and finding out what has become of it since the last time. */
#ifndef APPS_NBD_OPEN_H
#define APPS_NBD_OPEN_H

#include "nbd/volume.h"

/** Send an OPEN, unless one is under way or it is too soon after a failure. */
void open_export(struct volume *volume);

/** Whether the export has to be opened again, to ask for the right to write or for a lease. */
bool open_is_due_before_write(const struct volume *volume);

#endif
