#include "tests/driver/shm_mock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "pmd/shm/shm.h"

#define HOST_NUMBER      1U
#define BYSTANDER_NUMBER 2U

struct shm_scene scene;

static uint32_t count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	uint32_t count = 0;

	if (!folder)
		return 0;
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

int scene_open_empty(void **state)
{
	(void)state;
	scene = (struct shm_scene){.descriptors = count_descriptors()};
	scene.rig = rig_create(&shm_driver, 1);
	return 0;
}

int scene_open(void **state)
{
	(void)scene_open_empty(state);
	scene.host = rig_open(scene.rig, rig_config(scene.rig, HOST_NUMBER));
	end_join(rig_open(scene.rig, rig_config(scene.rig, BYSTANDER_NUMBER)), scene.host,
	         &scene.bystander, &scene.bystander_peer);
	return 0;
}

static void free_mock(struct mock *mock)
{
	mock_hang_up(mock);
	close(mock->doorbell[0]);
	close(mock->doorbell[1]);
	memfd_free(&mock->hints);
	memfd_free(&mock->status);
	if (mock->own_mailbox.mapping.base)
		memfd_free(&mock->own_mailbox);
	mapping_free(&mock->mailbox);
	mapping_free(&mock->host_hints);
}

int scene_close(void **state)
{
	(void)state;
	if (scene.bystander) {
		end_send(scene.bystander, 100);
		end_send(scene.bystander_peer, 100);
		RIG_UNTIL(scene.rig,
		          scene.bystander_peer->received == scene.bystander->sent &&
		                  scene.bystander->received == scene.bystander_peer->sent);
	}
	rig_destroy(scene.rig);
	for (uint32_t i = 0; i < scene.mock_count; i++)
		free_mock(&scene.mocks[i]);
	assert_int_equal(count_descriptors(), scene.descriptors);
	return 0;
}

struct qp_device_usage scene_usage(void)
{
	struct qp_device_usage usage = {0};

	rig_settle(scene.rig);
	shm_driver.control.usage(scene.host->device, &usage);
	return usage;
}

struct sockaddr_un scene_address(uint32_t number)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	(void)snprintf(address.sun_path, sizeof(address.sun_path), "%s/%u@shm",
	               scene.rig->runtime_dir, number);
	return address;
}

static void make_page(struct memfd *page, uint64_t length, bool peers_write)
{
	const struct memfd_spec spec = {.name = "mock",
	                                .length = length,
	                                .node = ANY_NODE,
	                                .hugepages = WEFT_HUGEPAGES_NEVER,
	                                .peers_write = peers_write};

	assert_int_equal(memfd_make(&spec, page, NULL), 0);
}

static struct mock *new_mock(enum shm_packet_type type)
{
	struct mock *mock = &scene.mocks[scene.mock_count++];

	assert_true(scene.mock_count <= MOCKS);
	make_page(&mock->hints, sizeof(struct shm_hints), true);
	make_page(&mock->status, sizeof(struct shm_status), false);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, mock->doorbell), 0);
	mock->hello =
		(struct shm_cm_msg){.packet = {.type = (uint16_t)type,
	                                       .source_nid = rig_nid(MOCK_NUMBER).value,
	                                       .source_pid = WEFT_PID_LISTENER,
	                                       .target_nid = scene.host->nid.value,
	                                       .peer_stamp = MOCK_STAMP,
	                                       .connection_stamp = ++scene.connection_stamp,
	                                       .timeout_ms = RIG_TIMEOUT_MS},
	                            .fds = {mock->hints.fd, mock->status.fd, mock->doorbell[1]},
	                            .fd_count = SHM_PACKET_FDS};
	return mock;
}

struct mock *mock_connect(void)
{
	const struct sockaddr_un address = scene_address((uint32_t)scene.host->nid.value);
	struct mock *mock = new_mock(SHM_REQUEST);

	mock->fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	assert_int_equal(connect(mock->fd, (const struct sockaddr *)&address, sizeof(address)), 0);
	return mock;
}

struct mock *mock_listen(struct end **initiator)
{
	const struct sockaddr_un address = scene_address(MOCK_NUMBER);
	const int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
	struct mock *mock = new_mock(SHM_ACCEPT);

	make_page(&mock->own_mailbox, sizeof(struct shm_mailbox), true);
	mock->hello.fds[SHM_FD_DOORBELL_OR_MAILBOX] = mock->own_mailbox.fd;
	assert_int_equal(bind(listener, (const struct sockaddr *)&address, sizeof(address)), 0);
	assert_int_equal(listen(listener, 1), 0);
	*initiator = end_connect(scene.host, rig_nid(MOCK_NUMBER), "");
	rig_settle(scene.rig);
	mock->fd = accept(listener, NULL, NULL);
	close(listener);
	assert_int_equal(unlink(address.sun_path), 0);
	return mock;
}

void mock_send_hello(struct mock *mock)
{
	assert_int_equal(shm_send(mock->fd, &mock->hello), 0);
}

static int receive(struct mock *mock, struct shm_cm_msg *cm_msg)
{
	rig_settle(scene.rig);
	return shm_receive(mock->fd, cm_msg);
}

struct shm_packet mock_receive(struct mock *mock)
{
	struct shm_cm_msg cm_msg;

	assert_int_equal(receive(mock, &cm_msg), 0);
	shm_cm_msg_close(&cm_msg);
	return cm_msg.packet;
}

struct end *mock_join(struct mock *mock)
{
	struct shm_cm_msg cm_msg;
	struct end *end;

	mock_send_hello(mock);
	end = end_accept(scene.host, host_await_request(scene.host), "");
	assert_int_equal(receive(mock, &cm_msg), 0);
	assert_int_equal(cm_msg.packet.type, SHM_ACCEPT);
	assert_true(end->established);
	assert_int_equal(memfd_map_writable(cm_msg.fds[SHM_FD_DOORBELL_OR_MAILBOX],
	                                    sizeof(struct shm_mailbox), &mock->mailbox),
	                 0);
	assert_int_equal(memfd_map_writable(cm_msg.fds[SHM_FD_HINTS], sizeof(struct shm_hints),
	                                    &mock->host_hints),
	                 0);
	mock->half = &((struct shm_mailbox *)(void *)mock->mailbox.base)->initiator;
	shm_cm_msg_close(&cm_msg);
	return end;
}

void mock_expect_nak(struct mock *mock, int error)
{
	const struct shm_packet nak = mock_receive(mock);

	assert_int_equal(nak.type, SHM_NAK);
	assert_int_equal(nak.error, error);
	assert_int_equal(scene.host->request_count, 0);
	mock_expect_end(mock);
}

void mock_expect_end(struct mock *mock)
{
	struct shm_cm_msg cm_msg;

	assert_int_equal(receive(mock, &cm_msg), -ECONNRESET);
}

void mock_hang_up(struct mock *mock)
{
	if (mock->fd >= 0)
		close(mock->fd);
	mock->fd = -1;
}

void mock_publish(struct mock *mock, uint32_t kind, uint32_t length, const struct shm_write *write)
{
	struct shm_slot *slot = &mock->half->slots[mock->position % SHM_SLOTS];

	if (write)
		memcpy(slot->bytes, write, sizeof(*write));
	slot->mark = length << 16 | kind << 8 | shm_phase(mock->position++);
}

int make_file(uint64_t length, uint32_t seals)
{
	const int fd = memfd_create("mock", MFD_ALLOW_SEALING);

	assert_true(length == 0 || fallocate(fd, 0, 0, (off_t)length) == 0);
	assert_int_equal(fcntl(fd, F_ADD_SEALS, seals), 0);
	return fd;
}
