/* A peer of the shared-memory driver that does by hand what the driver does, rightly or wrongly. */
#ifndef WEFT_TESTS_DRIVER_SHM_MOCK_H
#define WEFT_TESTS_DRIVER_SHM_MOCK_H

#include "pmd/shm/control.h"
#include "tests/driver/rig.h"

#define MOCK_NUMBER 9U /* of its NID */
#define MOCK_STAMP  1000U
#define MOCKS       80U

struct mock {
	struct shm_cm_msg hello; /* change it before it is sent */
	struct memfd hints;
	struct memfd status;
	struct memfd own_mailbox; /* of a mock that listens */
	int doorbell[2];
	int fd;
	/* Once it is accepted. */
	struct mapping mailbox;
	struct mapping host_hints;
	struct shm_half *half;
	uint32_t position;
};

/* The state of every test: a listening host, and a bystander that is connected to it. */
struct shm_scene {
	struct rig *rig;
	struct host *host;
	struct end *bystander;
	struct end *bystander_peer;
	struct mock mocks[MOCKS];
	uint32_t mock_count;
	uint32_t descriptors; /* before the test */
	uint64_t connection_stamp;
};

extern struct shm_scene scene;

/* The host is the caller's to open. */
int scene_open_empty(void **state);
int scene_open(void **state);
/* Checks that the bystander's connection still works, and that no descriptor is left. */
int scene_close(void **state);

#define EMPTY_SCENE(test) cmocka_unit_test_setup_teardown(test, scene_open_empty, scene_close)
#define SCENE(test)       cmocka_unit_test_setup_teardown(test, scene_open, scene_close)

struct qp_device_usage scene_usage(void);
struct sockaddr_un scene_address(uint32_t number);

/* With a connected socket, and a valid request that is newer than all before it. */
struct mock *mock_dial(void);
void mock_send_hello(struct mock *mock);
/* The next packet, without its descriptors. */
struct shm_packet mock_hear(struct mock *mock);
/* Send the request, accept it at the host, and map the mailbox. Returns the host's end. */
struct end *mock_join(struct mock *mock);
/* The host dials a mock, which has a valid acceptance ready. */
struct mock *mock_be_dialled(struct end **initiator);
void mock_expect_nak(struct mock *mock, int error);
void mock_expect_end(struct mock *mock);
void mock_hang_up(struct mock *mock);

/* Fill the next slot, and tell nobody. */
void mock_publish(struct mock *mock, uint32_t kind, uint32_t length, const struct shm_write *write);

/* A file of @p length bytes with @p seals, which the caller closes. */
int make_file(uint64_t length, uint32_t seals);

#endif
