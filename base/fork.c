/* Tracks the library's descriptors in a bitmap, and closes them in a forked child. */
#include "base/fork.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* Sixteen times the usual hard limit. Untouched pages of the bitmap take no memory. */
#define MAX_DESCRIPTORS (1 << 24)

/* Threads hold this lock shared while they open or close a descriptor; fork() is its writer. */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_once_t handlers_installed = PTHREAD_ONCE_INIT;
static _Atomic uint64_t tracked[MAX_DESCRIPTORS / 64];
static _Atomic int words_used;
static struct list hooks = {&hooks, &hooks};

static void lock_alone(void)
{
	pthread_rwlock_wrlock(&lock);
}

static void unlock(void)
{
	pthread_rwlock_unlock(&lock);
}

static void clean_up_child(void)
{
	const int saved = errno;

	/* Reinitialise the lock: it records its holder's thread id, which differs in the child. */
	pthread_rwlock_init(&lock, NULL);
	for (int word = 0; word < words_used; word++)
		for (uint64_t bits = atomic_exchange(&tracked[word], 0); bits; bits &= bits - 1)
			close(word * 64 + __builtin_ctzll(bits));
	list_for_each (node, &hooks) {
		struct fork_hook *hook = CONTAINER_OF(node, struct fork_hook, link);

		list_remove(node);
		hook->in_child(hook);
	}
	errno = saved;
}

static void install_handlers(void)
{
	(void)pthread_atfork(lock_alone, unlock, clean_up_child);
}

void fork_block(void)
{
	const int saved = errno;

	pthread_once(&handlers_installed, install_handlers);
	pthread_rwlock_rdlock(&lock);
	errno = saved;
}

void fork_unblock(void)
{
	const int saved = errno;

	unlock();
	errno = saved;
}

void fd_track(int fd)
{
	int used = words_used;

	if (fd < 0 || fd >= MAX_DESCRIPTORS)
		return;
	while (used <= fd / 64 && !atomic_compare_exchange_weak(&words_used, &used, fd / 64 + 1))
		continue;
	tracked[fd / 64] |= UINT64_C(1) << fd % 64;
}

void fd_untrack(int fd)
{
	if (fd >= 0 && fd < MAX_DESCRIPTORS)
		tracked[fd / 64] &= ~(UINT64_C(1) << fd % 64);
}

int fd_track_and_unblock(int fd)
{
	fd_track(fd);
	fork_unblock();
	return fd < 0 ? -errno : fd;
}

void fd_close(int fd)
{
	if (fd < 0)
		return;
	fork_block();
	fd_untrack(fd);
	close(fd);
	fork_unblock();
}

void fork_hook_add(struct fork_hook *hook, void (*in_child)(struct fork_hook *hook))
{
	hook->in_child = in_child;
	pthread_once(&handlers_installed, install_handlers);
	lock_alone();
	list_append(&hooks, &hook->link);
	unlock();
}

void fork_hook_remove(struct fork_hook *hook)
{
	lock_alone();
	list_remove(&hook->link);
	unlock();
}
