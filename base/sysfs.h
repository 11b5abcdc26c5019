/* Reads the kernel's settings and counters from /sys and /proc. */
#ifndef WEFT_BASE_SYSFS_H
#define WEFT_BASE_SYSFS_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* The number in column @p column of a file's first line, or @p otherwise if it is unreadable. */
static inline uint64_t sysfs_number(const char *path, uint32_t column, uint64_t otherwise)
{
	FILE *file = fopen(path, "re");
	uint64_t number = otherwise;
	char line[64];

	if (!file)
		return otherwise;
	if (fgets(line, sizeof(line), file)) {
		char *at = line;

		for (uint32_t i = 0; i <= column; i++)
			number = strtoull(at, &at, 10);
	}
	(void)fclose(file);
	return number;
}

#endif
