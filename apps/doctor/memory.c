/* Hugepages, the limits of the process, and whether the estimate fits. */
#include "doctor/exam.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <sys/param.h>
#include <unistd.h>

#define MACHINE_POOL    "/sys/kernel/mm/" HUGEPAGE_POOL
#define OWN_DESCRIPTORS 64U /* of weftd with no peers, at most */

static uint64_t mib(uint64_t bytes)
{
	return howmany(bytes, 1U << 20);
}

static int64_t pool_counter(const struct exam *exam, const char *name)
{
	return host_number(exam->host, phrase(MACHINE_POOL "/%s_hugepages", name).text, "", 0);
}

static uint64_t free_hugepage_bytes(const struct exam *exam)
{
	const int64_t on_demand =
		pool_counter(exam, "nr_overcommit") - pool_counter(exam, "surplus");
	const int64_t pages =
		pool_counter(exam, "free") - pool_counter(exam, "resv") + MAX(on_demand, 0);

	return pages > 0 ? (uint64_t)pages * HUGEPAGE_BYTES : 0;
}

static void check_hugepages(struct exam *exam)
{
	const bool required = exam->opts.hugepages == WEFT_HUGEPAGES_REQUIRE;
	const uint64_t have = free_hugepage_bytes(exam);
	const uint64_t want = exam->estimate.pool_bytes;
	const uint64_t lacking = want > have ? howmany(want - have, HUGEPAGE_BYTES) : 0;
	const enum verdict if_short = required && have < exam->estimate.first_pool_bytes
	                                      ? VERDICT_FAILED
	                                      : VERDICT_WARNING;
	/* vm.nr_hugepages is of the default size, which may be 1 GiB. */
	const struct phrase fix =
		phrase("echo %" PRIu64 " | sudo tee " MACHINE_POOL "/nr_hugepages",
	               (uint64_t)pool_counter(exam, "nr") + lacking);

	if (exam->opts.hugepages == WEFT_HUGEPAGES_NEVER)
		finding(exam, "hugepages", VERDICT_OK, NULL, "the node is set to use none");
	else if (!host_allows(exam->host, MACHINE_POOL, F_OK))
		finding(exam, "hugepages", if_short,
		        weftd_command(exam, "", "--hugepages never").text,
		        "this kernel has no pages of 2 MiB");
	else
		finding(exam, "hugepages", lacking > 0 ? if_short : VERDICT_OK, fix.text,
		        "%" PRIu64 " MiB are free, and the buffers can grow to %" PRIu64 " MiB%s",
		        mib(have), mib(want),
		        lacking > 0 && !required ? "; the rest goes on small pages" : "");
}

static void check_memlock(struct exam *exam)
{
	static const char name[] = "Max locked memory";
	const uint64_t limit = host_limit(exam->host, name, false);
	const uint64_t need = exam->estimate.locked_bytes;
	const char *const fix = host_limit(exam->host, name, true) == HOST_UNLIMITED
	                                ? "ulimit -l unlimited"
	                                : "sudo prlimit --memlock=unlimited --pid $$";

	if (limit == HOST_UNLIMITED || host_is_capable(exam->host, CAP_IPC_LOCK, true))
		finding(exam, "memlock", VERDICT_OK, NULL, "this process has no limit");
	else if (need > 0)
		finding(exam, "memlock", limit < need ? VERDICT_FAILED : VERDICT_OK, fix,
		        "the limit is %" PRIu64 " KiB, and RDMA can lock %" PRIu64 " KiB",
		        limit >> 10, need >> 10);
	else
		finding(exam, "memlock", exam->has_rdma_device ? VERDICT_WARNING : VERDICT_OK, fix,
		        "the limit is %" PRIu64 " KiB, which matters only with a NID on o2ib",
		        limit >> 10);
}

/* The programs raise the soft limit by themselves. */
static void check_descriptors(struct exam *exam)
{
	const uint64_t limit = host_limit(exam->host, "Max open files", true);
	const uint64_t need = exam->estimate.descriptors + OWN_DESCRIPTORS;

	if (limit < need)
		finding(exam, "descriptors", VERDICT_FAILED,
		        phrase("sudo prlimit --nofile=%" PRIu64 " --pid $$", need).text,
		        "the limit is %" PRIu64 ", and the node can open %" PRIu64, limit, need);
	else
		finding(exam, "descriptors", VERDICT_OK, NULL,
		        "the limit admits the %" PRIu64 " that the node can open", need);
}

static void check_fit(struct exam *exam)
{
	const struct weft_estimate *const estimate = &exam->estimate;
	const uint64_t huge =
		exam->opts.hugepages == WEFT_HUGEPAGES_NEVER ? 0 : free_hugepage_bytes(exam);
	const uint64_t small =
		(uint64_t)host_number(exam->host, "/proc/meminfo", "MemAvailable:", 0) << 10;
	const uint64_t have = small + MIN(huge, estimate->pool_bytes);
	enum verdict verdict = have < estimate->busy_bytes ? VERDICT_WARNING : VERDICT_OK;

	if (small + MIN(huge, estimate->first_pool_bytes) < estimate->idle_bytes)
		verdict = VERDICT_FAILED;
	finding(exam, "memory", verdict,
	        "ps -eo rss,pid,comm --sort=-rss | head  # free some, or lower the pool's memory, "
	        "peer_credits or the exports' ram",
	        "%" PRIu32 " peers take %" PRIu64 " MiB when idle and up to %" PRIu64
	        " MiB when busy; %" PRIu64 " MiB are available",
	        exam->peers, mib(estimate->idle_bytes), mib(estimate->busy_bytes), have >> 20);
}

static void check_room(struct exam *exam)
{
	const uint32_t most = exam->estimate.max_peers;

	finding(exam, "peers", exam->peers > most ? VERDICT_FAILED : VERDICT_OK,
	        phrase("sudoedit %s  # raise max_connections, the workers or shm's mailbox_memory",
	               quoted(exam->config != NULL ? exam->config : "/etc/weft/weftd.yaml").text)
	                .text,
	        "the settings admit %" PRIu32 " at once", most);
}

void check_memory(struct exam *exam)
{
	check_hugepages(exam);
	check_memlock(exam);
	check_descriptors(exam);
	check_fit(exam);
	check_room(exam);
}
