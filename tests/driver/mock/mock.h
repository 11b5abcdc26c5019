/*
 * libibverbs and librdmacm for one imaginary device, inside the test's own process. Linked first,
 * its symbols take the place of theirs. The device has every address in 127.0.0.0/8.
 *
 * It is as strict as hardware where Soft-RoCE is lenient, and aborts on: a send queue that overruns
 * (slots return only when a later completion is polled), a completion queue that could overrun, a
 * wrong local key, or an object destroyed while in use. Any thread may call it.
 */
#ifndef WEFT_TESTS_DRIVER_MOCK_MOCK_H
#define WEFT_TESTS_DRIVER_MOCK_MOCK_H

#include <stdbool.h>
#include <stdint.h>

#include <rdma/rdma_cma.h>

#define MOCK_FIRST_ADDRESS 0x7f000001U

/* The mock device's settings and counters. Change them only while no other thread uses it. */
struct mock_rdma {
	int max_cqe;
	int max_qp_wr;
	int max_sge;
	int max_reads;
	uint32_t max_inline;
	uint64_t most_pinned;
	bool has_windows;
	bool has_thread_domains;
	bool denies_privileged_ports;
	bool loses_ready_to_use; /* drop the handshake's last message (RTU) */
	uint32_t failing_call;   /* if N > 0, the Nth next call that creates an object fails */

	/* The mock updates the fields below. */
	uint32_t objects; /* live objects of any kind */
	uint64_t pinned;
	uint32_t registrations;
	uint32_t doorbells;
	uint32_t signalled;
	uint32_t inlined;
	uint32_t resizes;
	uint32_t reads;
	uint32_t local_invalidations;
	uint32_t remote_invalidations;
	struct rdma_conn_param last_connect;
	struct rdma_conn_param last_accept;
	uint16_t last_source_port;
	uint8_t last_type_of_service;
};

extern struct mock_rdma mock_rdma;

/* Reset the mock to a working device with the default settings. */
void mock_reset(void);
/* While the wire is held, posted work requests stay in their send queues. */
void mock_hold_wire(bool held);
void mock_set_port(bool up);
void mock_set_present(bool present);
void mock_change_address(void);
/* Raise IBV_EVENT_DEVICE_FATAL, and complete no more work requests. */
void mock_fail_device(void);
/* Raise the error event of every completion queue. */
void mock_fail_completion_queues(void);

#endif
