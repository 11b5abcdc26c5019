#include "tests/mlx5/trap.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/compiler.h"

static struct trap {
	void *page;
	const void *watched;
	size_t length;
	bool sprung;
	uint8_t seen[4096];
} traps[2];

static struct sigaction usual;
static uintptr_t page_bytes;

static struct trap *trap_on(const void *page)
{
	for (size_t i = 0; i < ARRAY_SIZE(traps); i++)
		if (traps[i].page == page)
			return &traps[i];
	return NULL;
}

static void spring(int signal, siginfo_t *info, void *context)
{
	void *page = (void *)((uintptr_t)info->si_addr & ~(page_bytes - 1));
	struct trap *trap = page ? trap_on(page) : NULL;

	(void)context;
	if (!trap) {
		sigaction(signal, &usual, NULL);
		return;
	}
	memcpy(trap->seen, trap->watched, trap->length);
	trap->sprung = true;
	mprotect(page, 1, PROT_READ | PROT_WRITE);
}

static bool none_is_set(void)
{
	return !traps[0].page && !traps[1].page;
}

void trap_set(void *page, const void *watched, size_t length)
{
	struct trap *trap = trap_on(NULL);

	if (!trap || length > sizeof(trap->seen))
		abort();
	page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
	if (none_is_set())
		sigaction(SIGSEGV,
		          &(struct sigaction){.sa_sigaction = spring, .sa_flags = SA_SIGINFO},
		          &usual);
	*trap = (struct trap){.page = page, .watched = watched, .length = length};
	mprotect(page, 1, PROT_READ);
	atomic_signal_fence(memory_order_seq_cst);
}

bool trap_saw_final_bytes(void *page)
{
	struct trap *trap = trap_on(page);

	atomic_signal_fence(memory_order_seq_cst);
	mprotect(page, 1, PROT_READ | PROT_WRITE);
	trap->page = NULL;
	if (none_is_set())
		sigaction(SIGSEGV, &usual, NULL);
	return trap->sprung && memcmp(trap->seen, trap->watched, trap->length) == 0;
}
