/* A mock peer of the shm driver, which speaks its wire format directly and can break its rules. */
#ifndef WEFT_TESTS_DRIVER_SHM_MOCK_H
#define WEFT_TESTS_DRIVER_SHM_MOCK_H

#include "pmd/shm/control.h"
#include "tests/driver/rig.h"

#define MOCK_NUMBER 9U /* the address in the mock's NID */
#define MOCK_STAMP  1000U
#define MOCKS       80U

struct mock {
	struct shm_cm_msg hello; /* tests change this before mock_send_hello() */
	struct memfd hints;
	struct memfd status;
	struct memfd own_mailbox; /* used when the mock is the listener */
	int doorbell[2];
	int fd;
	/* These fields are set once the host has accepted the mock. */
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
	uint32_t descriptors; /* open descriptors before the test */
	uint64_t connection_stamp;
};

extern struct shm_scene scene;

/* Set up a test. With scene_open_empty(), the test opens the host itself. */
int scene_open_empty(void **state);
int scene_open(void **state);
/* Checks that the bystander's connection still works, and that no descriptor is left. */
int scene_close(void **state);

#define EMPTY_SCENE(test) cmocka_unit_test_setup_teardown(test, scene_open_empty, scene_close)
#define SCENE(test)       cmocka_unit_test_setup_teardown(test, scene_open, scene_close)

struct qp_device_usage scene_usage(void);
struct sockaddr_un scene_address(uint32_t number);

/* Connect a mock to the host, and prepare a valid request that is newer than all earlier ones. */
struct mock *mock_connect(void);
void mock_send_hello(struct mock *mock);
/* Receive the host's next packet, and close its descriptors. */
struct shm_packet mock_receive(struct mock *mock);
/* Send the request, accept it at the host, and map the mailbox. Returns the host's end. */
struct end *mock_join(struct mock *mock);
/* Have the host connect to a new mock, and prepare a valid SHM_ACCEPT in that mock. */
struct mock *mock_listen(struct end **initiator);
void mock_expect_nak(struct mock *mock, int error);
void mock_expect_end(struct mock *mock);
void mock_hang_up(struct mock *mock);

/* Write the mock's next slot, without setting a hint or ringing the doorbell. */
void mock_publish(struct mock *mock, uint32_t kind, uint32_t length, const struct shm_write *write);

/* A file of @p length bytes with @p seals, which the caller closes. */
int make_file(uint64_t length, uint32_t seals);

#endif
