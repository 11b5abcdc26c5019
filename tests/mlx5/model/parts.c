#include "tests/mlx5/model/parts.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

void nic_violation(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	(void)fputs("mlx5 model: ", stderr);
	(void)vfprintf(stderr, format, args);
	(void)fputc('\n', stderr);
	va_end(args);
	_exit(70);
}

void *nic_map(size_t bytes)
{
	void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(pages != MAP_FAILED, "out of memory");
	return pages;
}

void nic_unmap(void *pages, size_t bytes)
{
	munmap(pages, bytes);
}

void nic_scribble(uint8_t *bytes, size_t length)
{
	static _Thread_local uint32_t state = 1;

	for (size_t i = 0; i < length; i++) {
		state = state * 1664525U + 1013904223U;
		bytes[i] = (uint8_t)(state >> 24);
	}
}

uint64_t nic_load(const uint8_t *big_endian, uint32_t bytes)
{
	uint64_t value = 0;

	for (uint32_t i = 0; i < bytes; i++)
		value = value << 8 | big_endian[i];
	return value;
}

uint32_t nic_load_record(const __be32 *record)
{
	const __be32 word = __atomic_load_n(record, __ATOMIC_ACQUIRE);

	return (uint32_t)nic_load((const uint8_t *)&word, 4);
}
