/* What this process holds, as the kernel tells it. */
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
	bool holds_data; /* a pool or a region, as opposed to a mailbox and the like */
};

uint32_t shared_mappings(struct shared_mapping mappings[MAX_SHARED_MAPPINGS]);
uint64_t shared_bytes(void);

/* How many lines of the process's memory map hold @p text and, unless it is NULL, not @p unless. */
uint32_t count_mappings(pid_t pid, const char *text, const char *unless);

/* Of any folder, "." and ".." aside. */
uint32_t count_files(const char *path);
uint32_t open_descriptors(void);
/* Those without close-on-exec. */
uint32_t inheritable_descriptors(void);
uint32_t running_threads(void);

#endif
