/* Allocates test memory of each kind, and writes and checks data patterns. */
#include "buffers.h"

#include <sys/mman.h>
#include <unistd.h>

/*
 * Shared regions start at this file offset, so a peer that ignored fd_offset would read wrong
 * bytes.
 */
#define FILE_OFFSET (64 * KIB)

struct mapped_file {
	void *base;
	size_t length;
	int fd;
};

static void unmap_file(void *object)
{
	struct mapped_file *file = object;

	munmap(file->base, file->length);
	close(file->fd);
	free(file);
}

uint8_t *map_memfd(size_t length, unsigned int flags, int *fd)
{
	struct mapped_file *file = rig_keep(calloc(1, sizeof(*file)), unmap_file);

	*fd = file->fd = memfd_create("test", MFD_CLOEXEC | flags);
	assert_int_equal(ftruncate(file->fd, (off_t)length), 0);
	file->base = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);
	file->length = length;
	assert_ptr_not_equal(file->base, MAP_FAILED);
	return file->base;
}

uint8_t *plain(size_t length)
{
	return rig_keep(calloc(length ? length : 1, 1), free);
}

uint8_t *memory_of(struct node *node, enum memory_kind kind, size_t length)
{
	struct weft_region_opts opts = {.size = sizeof(opts), .length = length};
	struct weft_error error = {""};
	int status = 0;

	switch (kind) {
	case REGION:
		status = weft_region_alloc(node->engine, length, &opts.addr, &error);
		break;
	case POOL:
		AWAIT(weft_buf_alloc(node->worker, length, &opts.addr) == 0);
		memset(opts.addr, 0, length);
		break;
	case REGISTERED:
		opts.addr = plain(length);
		status = weft_region_register(node->engine, &opts, &error);
		break;
	case REGISTERED_SHARED:
		opts.flags = WEFT_REGION_SHARED;
		opts.fd_offset = FILE_OFFSET;
		opts.addr =
			map_memfd(FILE_OFFSET + length, MFD_ALLOW_SEALING, &opts.fd) + FILE_OFFSET;
		status = weft_region_register(node->engine, &opts, &error);
		break;
	default:
		opts.addr = plain(length);
	}
	if (status)
		fail_msg("%s", error.text);
	return opts.addr;
}

static uint64_t pattern_word(size_t offset, uint32_t seed)
{
	const uint64_t word = ((uint64_t)seed << 32 ^ offset ^ 1) * UINT64_C(0x9e3779b97f4a7c15);

	return word ^ word >> 32;
}

void *pattern_fill(void *memory, size_t length, uint32_t seed)
{
	uint8_t *bytes = memory;
	uint64_t word = pattern_word(0, seed);
	size_t at = 0;

	for (; at + sizeof(word) <= length; at += sizeof(word), word = pattern_word(at, seed))
		memcpy(bytes + at, &word, sizeof(word));
	memcpy(bytes + at, &word, length - at);
	return memory;
}

bool pattern_holds(const void *memory, size_t length, uint32_t seed)
{
	const uint8_t *bytes = memory;
	uint64_t word = pattern_word(0, seed);
	size_t at = 0;

	for (; at + sizeof(word) <= length; at += sizeof(word), word = pattern_word(at, seed)) {
		uint64_t found;

		memcpy(&found, bytes + at, sizeof(found));
		if (found != word)
			return false;
	}
	return memcmp(bytes + at, &word, length - at) == 0;
}

bool all_bytes_are(const void *memory, size_t length, uint8_t value)
{
	const uint8_t *bytes = memory;

	return length == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, length - 1) == 0);
}
