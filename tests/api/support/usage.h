/* Reads a process's mappings, descriptors and threads from /proc, for leak checks. */
#ifndef WEFT_TESTS_API_USAGE_H
#define WEFT_TESTS_API_USAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define MAX_SHARED_MAPPINGS 512U

/* A mapping of one of weft's memfds. */
struct shared_mapping {
	uint8_t *base;
	size_t length;
	bool writable;
	bool holds_data; /* a pool or a region, and not a mailbox or other metadata */
};

/* List this process's mappings of weft's memfds, and return their number. */
uint32_t shared_mappings(struct shared_mapping mappings[MAX_SHARED_MAPPINGS]);
/* The total length of those mappings. */
uint64_t shared_bytes(void);

/* Count the lines of /proc/PID/maps that contain @p text but not @p unless, which may be NULL. */
uint32_t count_mappings(pid_t pid, const char *text, const char *unless);

/* Count the entries of a folder, without "." and "..". */
uint32_t count_files(const char *path);
/* Count this process's open descriptors. */
uint32_t open_descriptors(void);
/* Count this process's open descriptors that lack FD_CLOEXEC. */
uint32_t inheritable_descriptors(void);
/* Count this process's threads. */
uint32_t running_threads(void);

#endif
