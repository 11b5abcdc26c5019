#include "tests/block/rig.h"

#include <endian.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MAX_CLIENTS 4U
#define TIMEOUT_S   60 /* only a failing test waits this long */

static struct {
	char folder[32];
	time_t deadline;
	pid_t target;
	uint32_t port;
	uint32_t client_count;
	struct client clients[MAX_CLIENTS];
} rig;

static void export_cores(void)
{
	cpu_set_t cores;
	char text[16];
	uint32_t found = 0;

	assert_int_equal(sched_getaffinity(0, sizeof(cores), &cores), 0);
	for (size_t core = 0; core < CPU_SETSIZE && found < 2; core++) {
		if (!CPU_ISSET(core, &cores))
			continue;
		snprintf(text, sizeof(text), "%zu", core);
		if (found++ == 0)
			setenv("CORE0", text, 1);
		setenv("CORE1", text, 1);
	}
}

static void export_port(void)
{
	struct sockaddr_in address = {.sin_family = AF_INET};
	socklen_t length = sizeof(address);
	const int fd = socket(AF_INET, SOCK_STREAM, 0);
	char text[8];

	assert_int_equal(bind(fd, (struct sockaddr *)&address, length), 0);
	assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &length), 0);
	close(fd);
	rig.port = ntohs(address.sin_port);
	snprintf(text, sizeof(text), "%u", rig.port);
	setenv("PORT", text, 1);
}

int rig_setup(void **state)
{
	char runtime[48];

	(void)state;
	memset(&rig, 0, sizeof(rig));
	snprintf(rig.folder, sizeof(rig.folder), "/tmp/weft-block-XXXXXX");
	if (!mkdtemp(rig.folder) || chdir(rig.folder) != 0)
		return -1;
	snprintf(runtime, sizeof(runtime), "%s/run", rig.folder);
	setenv("WEFT_RUNTIME_DIR", runtime, 1);
	setenv("WEFT_STATE_DIR", "state", 1);
	export_cores();
	export_port();
	rig.deadline = time(NULL) + TIMEOUT_S;
	return 0;
}

int rig_teardown(void **state)
{
	char command[48];

	(void)state;
	for (uint32_t i = 0; i < rig.client_count; i++)
		weft_engine_destroy(rig.clients[i].engine, 0);
	if (rig.target)
		target_stop(SIGTERM);
	snprintf(command, sizeof(command), "rm -r %s", rig.folder);
	return chdir("/") == 0 && shell(command) ? 0 : -1;
}

static pid_t spawn(const char *command, int output)
{
	const char *const words[] = {"sh", "-c", command, NULL};
	posix_spawn_file_actions_t actions;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	assert_int_equal(posix_spawnp(&pid, "sh", &actions, NULL, (char *const *)words, environ),
	                 0);
	posix_spawn_file_actions_destroy(&actions);
	return pid;
}

static int reap(pid_t pid)
{
	int status;

	assert_int_equal(waitpid(pid, &status, 0), pid);
	return status;
}

bool shell(const char *command)
{
	return reap(spawn(command, STDERR_FILENO)) == 0;
}

pid_t target_start(const char *command)
{
	char greeting[256] = "";
	int ends[2];

	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	rig.target = spawn(command, ends[1]);
	close(ends[1]);
	assert_true(read(ends[0], greeting, sizeof(greeting) - 1) > 0);
	close(ends[0]);
	assert_non_null(strstr(greeting, " ready on "));
	return rig.target;
}

void target_stop(int signal)
{
	const pid_t target = rig.target;
	struct pollfd ended = {.fd = (int)syscall(SYS_pidfd_open, target, 0), .events = POLLIN};

	assert_true(target > 0 && ended.fd >= 0);
	rig.target = 0;
	assert_int_equal(kill(target, signal), 0);
	const bool has_exited = poll(&ended, 1, TIMEOUT_S * 1000) == 1;

	close(ended.fd);
	if (!has_exited)
		kill(target, SIGKILL);
	assert_int_equal(reap(target), signal == SIGKILL ? SIGKILL : 0);
}

static void ignore_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	(void)event;
	(void)arg;
}

struct client *client_of(const char *server, const char *const *nids)
{
	struct client *client = &rig.clients[rig.client_count++];
	struct weft_nid own[WEFT_MAX_NIDS];
	struct weft_engine_opts opts = {.size = sizeof(opts),
	                                .workers = 1,
	                                .port = rig.port,
	                                .on_event = ignore_event,
	                                .hugepages = WEFT_HUGEPAGES_NEVER};
	struct weft_client_opts service = {
		.size = sizeof(service), .service = BLOCK_SERVICE, .depth = WEFT_RPC_MAX_DEPTH};
	struct weft_error error;

	for (; nids && nids[opts.nid_count]; opts.nid_count++) {
		assert_int_equal(weft_nid_parse(nids[opts.nid_count], &own[opts.nid_count], NULL),
		                 0);
		opts.nids = own;
	}
	if (weft_engine_create(&opts, &client->engine, &error) < 0)
		fail_msg("%s", error.text);
	client->worker = weft_engine_worker(client->engine, 0);
	assert_int_equal(weft_nid_parse(server, &service.server.nid, NULL), 0);
	assert_int_equal(weft_client_open(client->worker, &service, &client->rpc), 0);
	return client;
}

void poll_clients(void)
{
	int events = 0;

	assert_true(time(NULL) < rig.deadline);
	for (uint32_t i = 0; i < rig.client_count; i++)
		if (!rig.clients[i].frozen)
			events += weft_poll(rig.clients[i].worker, 64);
	if (events == 0)
		usleep(1);
}

static void on_done(const struct weft_outcome *outcome, void *arg)
{
	*(struct answer *)arg = (struct answer){.is_done = true, .outcome = *outcome};
}

static void start(struct client *client, struct weft_call call, struct answer *answer)
{
	*answer = (struct answer){0};
	call.size = sizeof(call);
	call.flags = WEFT_CALL_RETRY;
	call.done = on_done;
	call.arg = answer;
	assert_int_equal(weft_call_start(client->rpc, &call, NULL), 0);
}

void call_async(struct client *client, struct block_request request, void *bytes, uint32_t room,
                struct answer *answer)
{
	const struct block_request wire = {htole16(request.command), htole16(request.flags),
	                                   htole32(request.length), htole64(request.offset),
	                                   request.handle};
	struct weft_call call = {.request = &wire, .request_length = sizeof(wire)};

	if (request.command == BLOCK_WRITE) {
		call.data = bytes;
		call.data_length = request.length;
	} else if (bytes) {
		call.reply = bytes;
		call.reply_length = room;
	}
	start(client, call, answer);
}

int32_t await(const struct answer *answer)
{
	while (!answer->is_done)
		poll_clients();
	assert_int_equal(answer->outcome.status, 0);
	return answer->outcome.result;
}

/* Static, because a failed test's calls complete after its stack frame has gone. */
static struct answer only_answer;

int32_t call_raw(struct client *client, struct weft_call call)
{
	start(client, call, &only_answer);
	return await(&only_answer);
}

int32_t call(struct client *client, struct block_request request, void *bytes)
{
	const bool is_read = request.command == BLOCK_READ && bytes != NULL;

	/* Tests reuse their buffers, so old contents must not pass for the reply. */
	if (is_read)
		memset(bytes, 0xa5, request.length);
	call_async(client, request, bytes, request.length, &only_answer);
	const int32_t result = await(&only_answer);

	if (is_read && result == 0)
		assert_int_equal(only_answer.outcome.length, request.length);
	return result;
}

int32_t try_open(struct client *client, const char *name, struct block_opened *opened)
{
	const uint32_t length = (uint32_t)strlen(name);
	struct {
		struct block_request head;
		char name[BLOCK_MAX_NAME + 2];
	} request = {.head = {.command = htole16(BLOCK_OPEN), .length = htole32(length)}};

	snprintf(request.name, sizeof(request.name), "%s", name);
	return call_raw(client, (struct weft_call){.request = &request,
	                                           .request_length =
	                                                   (uint32_t)sizeof(request.head) + length,
	                                           .reply = opened,
	                                           .reply_length = sizeof(*opened)});
}

struct block_opened open_export(struct client *client, const char *name)
{
	struct block_opened opened;

	assert_int_equal(try_open(client, name, &opened), 0);
	opened.size = le64toh(opened.size);
	opened.flags = le32toh(opened.flags);
	return opened;
}
