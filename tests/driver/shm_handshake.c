/* Connection requests on shared memory: stamps, duplicates, NAKs, timeouts and bad input. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pmd/shm/shm.h"
#include "tests/driver/shm_mock.h"

#define FIXED_SIZE (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

static void refuse(struct mock *mock, int error)
{
	mock_send_hello(mock);
	mock_expect_nak(mock, error);
}

#define REFUSE_WITH(field, value, error)                                                           \
	do {                                                                                       \
		struct mock *wrong = mock_connect();                                               \
		wrong->hello.field = (value);                                                      \
		refuse(wrong, error);                                                              \
	} while (0)

static void each_bad_field_of_a_request_gets_its_nak(void **state)
{
	(void)state;
	REFUSE_WITH(packet.target_nid, 77, -ENXIO);
	REFUSE_WITH(packet.peer_stamp, 0, -EPROTO);
	REFUSE_WITH(packet.connection_stamp, 0, -EPROTO);
	REFUSE_WITH(packet.timeout_ms, SHM_MIN_TIMEOUT_MS - 1, -ERANGE);
	REFUSE_WITH(packet.timeout_ms, SHM_MAX_TIMEOUT_MS + 1, -ERANGE);
	REFUSE_WITH(packet.hint, SHM_HINTS, -EPROTO);
	REFUSE_WITH(packet.type, SHM_ACCEPT, -EPROTO);
	REFUSE_WITH(packet.private_data.length, QP_PRIVATE_MAX + 1, -EPROTO);
	REFUSE_WITH(fd_count, 0, -EPROTO);
	REFUSE_WITH(fd_count, 2, -EPROTO);
	assert_int_equal(scene_usage().mailboxes, 1);
}

static void refuse_bytes(const void *bytes, size_t length, int error)
{
	struct mock *mock = mock_connect();

	assert_int_equal(send(mock->fd, bytes, length, 0), length);
	mock_expect_nak(mock, error);
}

static void garbage_in_place_of_a_request_gets_a_nak(void **state)
{
	const struct shm_packet future = {.magic = SHM_MAGIC, .version = SHM_VERSION + 1};
	const struct shm_packet two[2] = {{.magic = SHM_MAGIC, .version = SHM_VERSION}};

	(void)state;
	refuse_bytes("x", 1, -EPROTO);
	refuse_bytes(&two[1], sizeof(two[1]), -EPROTO);
	refuse_bytes(two, sizeof(two[0]) - 1, -EPROTO);
	refuse_bytes(two, sizeof(two), -EPROTO);
	refuse_bytes(&future, sizeof(future), -EPROTONOSUPPORT);
}

static void refuse_file(enum shm_packet_fd role, int fd)
{
	REFUSE_WITH(fds[role], fd, -EPROTO);
	close(fd);
}

static void a_request_with_an_unsafe_file_gets_a_nak(void **state)
{
	int pipe_ends[2];

	(void)state;
	refuse_file(SHM_FD_HINTS, make_file(SMALL_PAGE, 0));
	refuse_file(SHM_FD_HINTS, make_file(0, FIXED_SIZE));
	refuse_file(SHM_FD_HINTS, make_file(2 * SMALL_PAGE, FIXED_SIZE));
	refuse_file(SHM_FD_STATUS, make_file(SMALL_PAGE, 0));
	refuse_file(SHM_FD_STATUS, make_file(0, FIXED_SIZE | F_SEAL_FUTURE_WRITE));
	refuse_file(SHM_FD_DOORBELL_OR_MAILBOX, make_file(SMALL_PAGE, FIXED_SIZE));
	assert_int_equal(pipe(pipe_ends), 0);
	refuse_file(SHM_FD_HINTS, pipe_ends[0]);
	refuse_file(SHM_FD_DOORBELL_OR_MAILBOX, pipe_ends[1]);
}

static void assert_connect_fails(struct mock *mock, const struct end *initiator, int status)
{
	(void)mock_receive(mock);
	mock_send_hello(mock);
	RIG_UNTIL(scene.rig, initiator->events);
	assert_int_equal(initiator->failure, status);
	assert_int_equal(scene_usage().mailboxes, 1);
}

static void an_acceptance_with_an_unsafe_mailbox_fails_the_dial(void **state)
{
	const int files[] = {make_file(sizeof(struct shm_mailbox), 0),
	                     make_file(sizeof(struct shm_mailbox), F_SEAL_GROW),
	                     make_file(sizeof(struct shm_mailbox) - SMALL_PAGE, FIXED_SIZE),
	                     make_file(sizeof(struct shm_mailbox) + SMALL_PAGE, FIXED_SIZE)};
	struct end *initiator;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		struct mock *mock = mock_listen(&initiator);

		mock->hello.fds[SHM_FD_DOORBELL_OR_MAILBOX] = files[i];
		assert_connect_fails(mock, initiator, -ECONNREFUSED);
		close(files[i]);
	}
}

static void a_nak_or_a_wrong_answer_fails_the_dial(void **state)
{
	static const struct {
		uint16_t type;
		int32_t error;
		uint32_t source;
		int status;
	} answers[] = {
		{SHM_NAK, -ENOBUFS, MOCK_NUMBER, -ENOBUFS},
		{SHM_NAK, -ESTALE, MOCK_NUMBER, -ECONNREFUSED},
		{SHM_NAK, 0, MOCK_NUMBER, -ECONNREFUSED},
		{SHM_NAK, INT32_MIN, MOCK_NUMBER, -ECONNREFUSED},
		{SHM_REQUEST, 0, MOCK_NUMBER, -ECONNREFUSED},
		{SHM_ACCEPT, 0, MOCK_NUMBER + 1, -ECONNREFUSED},
	};
	struct end *initiator;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(answers); i++) {
		struct mock *mock = mock_listen(&initiator);

		mock->hello.packet.type = answers[i].type;
		mock->hello.packet.error = answers[i].error;
		mock->hello.packet.source_nid = rig_nid(answers[i].source).value;
		assert_connect_fails(mock, initiator, answers[i].status);
	}
}

static void keep_line(enum weft_log_level level, const char *line, void *arg)
{
	(void)level;
	error_set(arg, "%s", line);
}

/* The listener hangs up without having read the request. */
static void assert_failure_explained(struct shm_packet nak, const char *fix)
{
	static struct weft_error logged;
	struct end *initiator;
	struct mock *mock = mock_listen(&initiator);

	scene.host->control.log = (struct log){.sink = keep_line, .arg = &logged};
	assert_int_equal(send(mock->fd, &nak, sizeof(nak), 0), sizeof(nak));
	mock_hang_up(mock);
	RIG_UNTIL(scene.rig, initiator->events);
	assert_int_equal(initiator->failure, -ECONNREFUSED);
	assert_non_null(strstr(logged.text, fix));
}

static void a_refusal_at_sight_or_by_another_version_is_explained(void **state)
{
	struct shm_packet nak = {
		.magic = SHM_MAGIC, .version = SHM_VERSION, .type = SHM_NAK, .error = -EACCES};

	(void)state;
	assert_failure_explained(nak, "WEFT_ENGINE_ANY_USER");
	nak.version++;
	assert_failure_explained(nak, "the same release");
}

static void an_unanswered_dial_times_out(void **state)
{
	struct end *initiator;

	(void)state;
	(void)mock_listen(&initiator);
	rig_pass_ms(scene.rig, RIG_TIMEOUT_MS - 100);
	assert_int_equal(initiator->failure, 0);
	rig_pass_ms(scene.rig, 200);
	assert_int_equal(initiator->failure, -EHOSTDOWN);
}

static void the_larger_timeout_is_agreed(void **state)
{
	const uint32_t offers[] = {SHM_MIN_TIMEOUT_MS, 2 * RIG_TIMEOUT_MS};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(offers); i++) {
		struct mock *mock = mock_connect();
		struct end *initiator;

		mock->hello.packet.timeout_ms = offers[i];
		assert_int_equal(mock_join(mock)->timeout_ms, MAX_OF(offers[i], RIG_TIMEOUT_MS));

		mock = mock_listen(&initiator);
		mock->hello.packet.timeout_ms = offers[i];
		mock_send_hello(mock);
		RIG_UNTIL(scene.rig, initiator->established);
		assert_int_equal(initiator->timeout_ms, MAX_OF(offers[i], RIG_TIMEOUT_MS));
	}
}

static struct shm_packet next_request_of_host(void)
{
	struct end *initiator;

	return mock_receive(mock_listen(&initiator));
}

static void stamps_rise_with_each_connection_and_each_reset(void **state)
{
	const struct shm_packet first = next_request_of_host();
	const struct shm_packet second = next_request_of_host();

	(void)state;
	assert_true(first.peer_stamp != 0 && first.connection_stamp != 0);
	assert_int_equal(second.peer_stamp, first.peer_stamp);
	assert_true(second.connection_stamp > first.connection_stamp);
	shm_driver.control.reset(scene.host->device);
	assert_true(next_request_of_host().peer_stamp > first.peer_stamp);
}

static void a_newer_request_replaces_the_connection_of_its_channel(void **state)
{
	struct mock *other_channel = mock_connect();
	const struct end *older = mock_join(mock_connect());
	const struct end *neighbour;
	const struct end *newer;

	(void)state;
	other_channel->hello.packet.channel = 1;
	neighbour = mock_join(other_channel);
	assert_int_equal(older->failure, 0);
	newer = mock_join(mock_connect());
	assert_int_equal(older->failure, -ECONNRESET);
	assert_int_equal(neighbour->failure, 0);
	assert_int_equal(newer->failure, 0);
}

static void a_duplicate_or_older_request_is_refused(void **state)
{
	const struct end *standing;
	uint64_t stamp;

	(void)state;
	stamp = scene.connection_stamp = 50;
	standing = mock_join(mock_connect());
	REFUSE_WITH(packet.connection_stamp, stamp + 1, -EALREADY);
	REFUSE_WITH(packet.connection_stamp, stamp, -EALREADY);
	REFUSE_WITH(packet.peer_stamp, MOCK_STAMP - 1, -ESTALE);
	assert_int_equal(standing->failure, 0);
}

static void a_restarted_peer_replaces_all_its_connections(void **state)
{
	struct mock *restarted = mock_connect(); /* with the lowest connection stamp */
	struct mock *other_process = mock_connect();
	const struct end *accepted = mock_join(mock_connect());
	const struct end *unrelated;
	struct end *is_initiator;

	(void)state;
	mock_send_hello(mock_listen(&is_initiator));
	RIG_UNTIL(scene.rig, is_initiator->established);
	other_process->hello.packet.source_pid = WEFT_PID_INITIATOR | 5;
	unrelated = mock_join(other_process);

	restarted->hello.packet.peer_stamp++;
	restarted->hello.packet.channel = 3;
	assert_int_equal(mock_join(restarted)->failure, 0);
	assert_int_equal(accepted->failure, -ECONNRESET);
	assert_int_equal(is_initiator->failure, -ECONNRESET);
	assert_int_equal(unrelated->failure, 0);
}

static void a_request_replaced_before_it_is_accepted_never_opens(void **state)
{
	struct qp_request *request;
	const struct end *late;

	(void)state;
	mock_send_hello(mock_connect());
	request = host_await_request(scene.host);
	(void)mock_join(mock_connect());
	late = end_accept(scene.host, request, "");
	RIG_UNTIL(scene.rig, late->failure);
	assert_false(late->established);
	assert_int_equal(scene_usage().mailboxes, 2);
}

static void sockets_without_a_request_are_limited_and_time_out(void **state)
{
	struct mock *first = mock_connect();
	struct mock *last = NULL;

	(void)state;
	for (uint32_t i = 0; i < 70; i++)
		last = mock_connect();
	mock_expect_end(first);
	(void)mock_join(mock_connect());
	rig_pass_ms(scene.rig, 4000);
	assert_int_equal(shm_receive(last->fd, &(struct shm_cm_msg){0}), -EAGAIN);
	rig_pass_ms(scene.rig, 2000);
	mock_expect_end(last);
}

static void a_nid_has_one_listener_and_a_dead_one_leaves_it_free(void **state)
{
	struct qp_device_config config = rig_config(scene.rig, 1);
	const struct sockaddr_un address = scene_address(3);
	const int dead = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	struct qp_device *device;
	struct weft_error error;
	struct end *near;
	struct end *far;

	(void)state;
	config.control = &scene.host->control;
	assert_int_equal(shm_driver.control.open(&config, &device, &error), -EADDRINUSE);
	assert_non_null(strstr(error.text, "1@shm"));
	(void)mock_join(mock_connect());

	assert_int_equal(bind(dead, (const struct sockaddr *)&address, sizeof(address)), 0);
	close(dead);
	near = end_connect(scene.host, rig_nid(3), "");
	RIG_UNTIL(scene.rig, near->failure);
	assert_int_equal(near->failure, -EHOSTUNREACH);
	end_join(scene.host, rig_open(scene.rig, rig_config(scene.rig, 3)), &near, &far);
	rig_close(far->host);
	assert_int_equal(access(address.sun_path, F_OK), -1);
}

static bool next_request_is_privileged(void)
{
	return shm_driver.control.privileges(mock_join(mock_connect())->qp).theirs;
}

/* In a user namespace, all unmapped users show one uid, and this process may show it too. */
static void an_unmapped_user_is_privileged_only_in_a_closed_folder(void **state)
{
	struct qp_device_config config = rig_config(scene.rig, 1);

	(void)state;
	config.any_user = true;
	scene.host = rig_open(scene.rig, config);
	assert_int_equal(chmod(scene.rig->runtime_dir, 0755), 0);
	assert_true(next_request_is_privileged());
	device_of(scene.host->device)->unmapped_uid = geteuid();
	assert_false(next_request_is_privileged());
	assert_int_equal(chmod(scene.rig->runtime_dir, 0700), 0);
	assert_true(next_request_is_privileged());
}

int main(void)
{
	const struct CMUnitTest handshake[] = {
		SCENE(each_bad_field_of_a_request_gets_its_nak),
		SCENE(garbage_in_place_of_a_request_gets_a_nak),
		SCENE(a_request_with_an_unsafe_file_gets_a_nak),
		SCENE(an_acceptance_with_an_unsafe_mailbox_fails_the_dial),
		SCENE(a_nak_or_a_wrong_answer_fails_the_dial),
		SCENE(a_refusal_at_sight_or_by_another_version_is_explained),
		SCENE(an_unanswered_dial_times_out),
		SCENE(the_larger_timeout_is_agreed),
		SCENE(stamps_rise_with_each_connection_and_each_reset),
		SCENE(a_newer_request_replaces_the_connection_of_its_channel),
		SCENE(a_duplicate_or_older_request_is_refused),
		SCENE(a_restarted_peer_replaces_all_its_connections),
		SCENE(a_request_replaced_before_it_is_accepted_never_opens),
		SCENE(sockets_without_a_request_are_limited_and_time_out),
		SCENE(a_nid_has_one_listener_and_a_dead_one_leaves_it_free),
		EMPTY_SCENE(an_unmapped_user_is_privileged_only_in_a_closed_folder),
	};

	return cmocka_run_group_tests(handshake, NULL, NULL);
}
