/* One examination: the node that is planned, and what has been found of its host. */
#ifndef APPS_DOCTOR_EXAM_H
#define APPS_DOCTOR_EXAM_H

#include "common/node.h"
#include "doctor/host.h"

#include <jansson.h>

#define NO_NUMA_NODE (-1)

enum verdict {
	VERDICT_OK,
	VERDICT_WARNING, /* the node starts, but is slow or may run short */
	VERDICT_FAILED,  /* it does not start, or cannot serve that many peers */
};

/* The hardware behind one of the node's NIDs. */
struct nic {
	struct weft_nid nid;
	int numa_node;
};

struct exam {
	struct host host;
	const struct node *node;
	const char *config; /* the file's name, or NULL */
	struct weft_engine_opts opts;
	cpu_set_t cores;   /* of the workers; empty unless they are pinned by a list */
	cpu_set_t granted; /* by the cpuset */
	uint32_t peers;
	struct weft_estimate estimate; /* with the exports in RAM */
	struct nic nics[WEFT_MAX_NIDS];
	uint32_t nic_count;
	bool has_rdma_device;

	json_t *findings;
	enum verdict worst;
	const char *first_failure; /* the check's name */
	bool out_of_memory;
};

/** @p fix is a command. It is left out with VERDICT_OK, and may then be NULL. */
void finding(struct exam *exam, const char *check, enum verdict verdict, const char *fix,
             const char *format, ...) PRINTF(5, 6);

const char *verdict_name(enum verdict verdict);

/** A command that starts the node with these EAL arguments and flags. Either may be empty. */
struct phrase weftd_command(const struct exam *exam, const char *eal, const char *flags);

/* Each adds its findings. They run in this order. */
void check_nics(struct exam *exam);
void check_subnets(struct exam *exam);
void check_cores(struct exam *exam);
void check_memory(struct exam *exam);

#define HUGEPAGE_BYTES (UINT64_C(2) << 20)
#define HUGEPAGE_POOL  "hugepages/hugepages-2048kB"

#endif
