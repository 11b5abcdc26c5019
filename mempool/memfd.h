/* Memory that can be shown to another process, and that goes away with its last user. */
#ifndef WEFT_MEMPOOL_MEMFD_H
#define WEFT_MEMPOOL_MEMFD_H

#include <stdbool.h>
#include <stdint.h>

#include <weft/weft.h>

#define SMALL_PAGE 4096U
#define HUGE_PAGE  (2U << 20)
#define ANY_NODE   (-1)

struct mapping {
	uint8_t *base; /* NULL when there is none */
	uint64_t length;
};

struct memfd {
	struct mapping mapping;
	uint64_t page_size;
	int fd;
};

struct memfd_spec {
	const char *name;
	uint64_t length;
	int node;
	enum weft_hugepages hugepages;
	bool peers_write;
};

/* Zeroed, faulted in, and sealed so that nobody can take pages from under a reader. */
int memfd_make(const struct memfd_spec *spec, struct memfd *memfd, struct weft_error *error);
void memfd_free(struct memfd *memfd);
/* Another descriptor of the same file, or a negative errno. */
int memfd_dup(int fd);

/* Allocate all of a caller's file, so that no peer can fault on it. */
int memfd_fill_foreign(int fd, struct weft_error *error);
/* Then keep it so. This cannot be undone. */
int memfd_seal_foreign(int fd, struct weft_error *error);

/* Whether @p length bytes at @p addr are a shared mapping of @p fd from @p offset. */
bool memfd_is_mapped_at(int fd, uint64_t offset, const void *addr, uint64_t length);

/*
 * Map a file that a peer sent. Refuses with -EPROTO any that could later raise SIGBUS or make
 * this process allocate pages for it. A writable one must have exactly @p length bytes.
 */
int memfd_map_writable(int fd, uint64_t length, struct mapping *mapping);
int memfd_map_readable(int fd, struct mapping *mapping);

void mapping_free(struct mapping *mapping);

#endif
