/* Wrappers (ld --wrap) that make allocation failures and getrandom() depend on the seed. */
#include <sys/mman.h>

#include "tests/soak/soak.h"

static uint32_t failing_percent;

uint32_t allocations_fail(uint32_t percent)
{
	const uint32_t before = failing_percent;

	failing_percent = percent;
	return before;
}

static bool fails(void)
{
	if (!failing_percent || !chance(failing_percent))
		return false;
	errno = ENOMEM;
	return true;
}

/*
 * NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
 */
#define WRAP(name, failure, parameters, ...)                                                       \
	void *__real_##name parameters;                                                            \
	void *__wrap_##name parameters;                                                            \
	void *__wrap_##name parameters                                                             \
	{                                                                                          \
		return fails() ? failure : __real_##name(__VA_ARGS__);                             \
	}

WRAP(malloc, NULL, (size_t bytes), bytes)
WRAP(calloc, NULL, (size_t count, size_t bytes), count, bytes)
WRAP(aligned_alloc, NULL, (size_t alignment, size_t bytes), alignment, bytes)
WRAP(reallocarray, NULL, (void *old, size_t count, size_t bytes), old, count, bytes)
WRAP(mmap64, MAP_FAILED, (void *at, size_t bytes, int access, int flags, int fd, off_t offset), at,
     bytes, access, flags, fd, offset)

ssize_t __wrap_getrandom(void *to, size_t bytes, unsigned int flags);
ssize_t __wrap_getrandom(void *to, size_t bytes, unsigned int flags)
{
	(void)flags;
	for (size_t i = 0; i < bytes; i++)
		((uint8_t *)to)[i] = (uint8_t)below(256);
	return (ssize_t)bytes;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses) */
