/* Helpers that both ends of the benchmark protocol use. */
#include "bench/protocol.h"

#include "base/cores.h"

#include <endian.h>
#include <string.h>

_Static_assert(BENCH_CORE_WORDS * 64 == CPU_SETSIZE, "the welcome holds a whole cpu_set_t");

void bench_swap(void *message, size_t bytes)
{
	uint64_t *const words = message;

	for (size_t i = 0; i < bytes / sizeof(*words); i++)
		words[i] = htole64(words[i]);
}

void bench_current_cores(uint64_t cores[BENCH_CORE_WORDS])
{
	const cpu_set_t allowed = cores_of_caller();

	memset(cores, 0, BENCH_CORE_WORDS * sizeof(*cores));
	for (size_t core = 0; core < CPU_SETSIZE; core++) {
		if (CPU_ISSET(core, &allowed))
			cores[core / 64] |= UINT64_C(1) << core % 64;
	}
}
