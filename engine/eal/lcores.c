/* Finds EAL's lcores and their NUMA nodes, and runs functions on them. */

/* rte_lcore_cpuset() is experimental in DPDK 22.11. */
#define ALLOW_EXPERIMENTAL_API

#include <errno.h>
#include <numa.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

#include <rte_launch.h>
#include <rte_lcore.h>

#include "engine/eal/eal.h"

struct run {
	eal_lcore_fn *body;
	void *arg;
	bool cancelled; /* too few lcores were idle, so no job runs the body */
	_Atomic int result;
};

/*
 * The work of one lcore. ThreadSanitizer sees the memory ordering of the semaphores, but not that
 * of EAL's own hand-off. They also let the caller sleep, where rte_eal_wait_lcore() would spin.
 */
struct job {
	sem_t go;
	sem_t done;
	struct run *run;
	uint32_t index;
	uint32_t lcore;
};

/* Serialises rte_eal_remote_launch() and libnuma's CPU lookup, which are not thread-safe. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool is_worker_lcore(uint32_t lcore)
{
	return rte_lcore_is_enabled(lcore) && lcore != rte_get_main_lcore() && !eal_is_inherited();
}

/* Return the ID of lcore number @p index, where the main lcore is 0, or RTE_MAX_LCORE if none. */
static uint32_t lcore_at(uint32_t index)
{
	if (index == 0)
		return rte_get_main_lcore();
	for (uint32_t lcore = 0; lcore < RTE_MAX_LCORE; lcore++)
		if (is_worker_lcore(lcore) && --index == 0)
			return lcore;
	return RTE_MAX_LCORE;
}

/* rte_lcore_count() is not used: it also counts registered threads, which cannot be given work. */
uint32_t eal_lcore_count(void)
{
	uint32_t count = 1;

	for (uint32_t lcore = 0; lcore < RTE_MAX_LCORE; lcore++)
		count += is_worker_lcore(lcore);
	return count;
}

/*
 * Return the NUMA node of the lcore's first core. rte_lcore_to_socket_id() goes by the lcore's ID,
 * which is wrong if --lcores maps the lcore to another core.
 */
static int node_of(uint32_t lcore)
{
	const rte_cpuset_t cores = rte_lcore_cpuset(lcore);
	size_t core = 0;
	int node;

	while (core < CPU_SETSIZE && !CPU_ISSET(core, &cores))
		core++;
	pthread_mutex_lock(&lock);
	node = numa_available() < 0 ? -1 : numa_node_of_cpu((int)core);
	pthread_mutex_unlock(&lock);
	return node;
}

int eal_lcore_node(uint32_t index)
{
	const uint32_t lcore = eal_pinned() ? lcore_at(index) : RTE_MAX_LCORE;
	const int node = lcore < RTE_MAX_LCORE ? node_of(lcore) : -1;
	unsigned int here = 0;

	if (node >= 0)
		return node;
	(void)getcpu(NULL, &here);
	return (int)here;
}

static void run_body(struct run *run, uint32_t index)
{
	int none = 0;

	if (!run->cancelled)
		atomic_compare_exchange_strong(&run->result, &none, run->body(index, run->arg));
}

static int run_job(void *arg)
{
	struct job *job = arg;

	TEMP_FAILURE_RETRY(sem_wait(&job->go));
	run_body(job->run, job->index);
	sem_post(&job->done);
	return 0;
}

/* Launch a job that waits for `go` on up to @p wanted idle lcores, and return how many. */
static uint32_t claim_lcores(struct run *run, struct job *jobs, uint32_t wanted)
{
	uint32_t claimed = 0;

	pthread_mutex_lock(&lock);
	for (uint32_t lcore = 0; lcore < RTE_MAX_LCORE && claimed < wanted; lcore++) {
		struct job *job = &jobs[claimed];

		if (!is_worker_lcore(lcore))
			continue;
		*job = (struct job){.run = run, .index = claimed + 1, .lcore = lcore};
		sem_init(&job->go, 0, 0);
		sem_init(&job->done, 0, 0);
		if (rte_eal_remote_launch(run_job, job, lcore) == 0)
			claimed++;
	}
	pthread_mutex_unlock(&lock);
	return claimed;
}

static void run_on_caller(struct run *run)
{
	const rte_cpuset_t main_cores = rte_lcore_cpuset(rte_get_main_lcore());
	cpu_set_t before;
	const bool moved = eal_pinned() && sched_getaffinity(0, sizeof(before), &before) == 0 &&
	                   sched_setaffinity(0, sizeof(main_cores), &main_cores) == 0;

	run_body(run, 0);
	if (moved)
		(void)sched_setaffinity(0, sizeof(before), &before);
}

int eal_run(uint32_t count, eal_lcore_fn *body, void *arg)
{
	struct run run = {.body = body, .arg = arg};
	struct job jobs[RTE_MAX_LCORE];
	const uint32_t claimed = claim_lcores(&run, jobs, count - 1);

	run.cancelled = claimed != count - 1;
	for (uint32_t i = 0; i < claimed; i++)
		sem_post(&jobs[i].go);
	run_on_caller(&run);
	for (uint32_t i = 0; i < claimed; i++) {
		TEMP_FAILURE_RETRY(sem_wait(&jobs[i].done));
		/* Wait until EAL marks the lcore idle, so that the next run can claim it. */
		(void)rte_eal_wait_lcore(jobs[i].lcore);
	}
	return run.cancelled ? -ENODEV : atomic_load(&run.result);
}
