/*
 * The client of the object store. It writes each object to every server that it can reach, and
 * reads the newest copy that it can find. It takes one command from each line of standard input:
 *
 *   put NAME FILE
 *   get NAME FILE
 *
 * Usage: store_client NID...
 */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <weft/rpc.h>

#include "store.h"

#define MAX_REPLICAS 8U

struct replica {
	const char *nid;
	struct weft_client *client;
	bool succeeded; /* in its last call */
	uint32_t reply_length;
	struct store_stat stat;
};

static struct weft_worker *worker;
static struct replica replicas[MAX_REPLICAS];
static uint32_t replica_count, open_calls;

/* The FNV-1a hash. Names with the same hash would only wait for each other needlessly. */
static uint64_t key_of(const char *name)
{
	uint64_t hash = 0xcbf29ce484222325;

	for (; *name; name++)
		hash = (hash ^ (uint8_t)*name) * 0x100000001b3;
	return hash;
}

static void on_done(const struct weft_outcome *outcome, void *arg)
{
	struct replica *replica = arg;

	open_calls--;
	replica->succeeded = outcome->status == 0 && outcome->result == 0;
	replica->reply_length = outcome->length;
	if (outcome->status != 0)
		printf("  %s: %s\n", replica->nid, weft_status_text(outcome->status));
	else if (outcome->result != 0 && outcome->result != -ENOENT)
		printf("  %s: %s\n", replica->nid, strerror(-outcome->result));
}

/* Start @p call, which has only its data or its reply buffer so far. */
static void start(struct replica *replica, const struct store_request *request,
                  struct weft_call call)
{
	call.size = sizeof(call);
	call.flags = WEFT_CALL_RETRY | WEFT_CALL_FAIL_FAST;
	call.conflicts = WEFT_CONFLICTS_KEY;
	call.key = key_of(request->name);
	call.request = request;
	call.request_length = sizeof(*request);
	call.done = on_done;
	call.arg = replica;
	open_calls++;

	const int status = weft_call_start(replica->client, &call, NULL);

	if (status != 0)
		on_done(&(struct weft_outcome){.status = status}, replica);
}

static void await_calls(void)
{
	while (open_calls > 0)
		weft_wait(worker, 64, WEFT_FOREVER);
}

/* Returns the mapping, NULL for no bytes, or MAP_FAILED. */
static void *map(int fd, uint64_t length, int protection)
{
	return length == 0 ? NULL : mmap(NULL, length, protection, MAP_SHARED, fd, 0);
}

/* This and get() print their success, or return why they have failed. */
static const char *put(struct store_request request, int fd)
{
	struct timespec now;
	struct stat file;
	uint32_t copies = 0;

	if (fstat(fd, &file) < 0 || !S_ISREG(file.st_mode) || file.st_size > STORE_MAX_OBJECT)
		return "give a regular file of at most 256 MiB";

	const uint32_t length = (uint32_t)file.st_size;
	void *data = map(fd, length, PROT_READ);

	if (data == MAP_FAILED)
		return strerror(errno);
	clock_gettime(CLOCK_REALTIME, &now);
	request.command = STORE_PUT;
	request.version = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
	for (uint32_t i = 0; i < replica_count; i++)
		start(&replicas[i], &request,
		      (struct weft_call){.data = data, .data_length = length});
	await_calls();
	munmap(data, length);
	for (uint32_t i = 0; i < replica_count; i++)
		copies += replicas[i].succeeded;
	if (copies == 0)
		return "no server has stored it";
	printf("put %s: %u bytes, on %u of %u servers\n", request.name, length, copies,
	       replica_count);
	return NULL;
}

static struct replica *find_newest(struct store_request request)
{
	struct replica *newest = NULL;

	request.command = STORE_STAT;
	for (uint32_t i = 0; i < replica_count; i++)
		start(&replicas[i], &request,
		      (struct weft_call){.reply = &replicas[i].stat,
		                         .reply_length = sizeof(struct store_stat)});
	await_calls();
	for (struct replica *other = replicas; other < replicas + replica_count; other++)
		if (other->succeeded && (!newest || other->stat.version > newest->stat.version))
			newest = other;
	return newest;
}

static const char *get(struct store_request request, int fd)
{
	/* If a server fails between the two calls, the next turn finds another copy. */
	for (uint32_t turn = 0; turn < replica_count; turn++) {
		struct replica *source = find_newest(request);

		if (source == NULL || source->stat.length > STORE_MAX_OBJECT)
			break;

		const uint32_t length = (uint32_t)source->stat.length;
		void *reply = ftruncate(fd, length) < 0 ? MAP_FAILED : map(fd, length, PROT_WRITE);

		if (reply == MAP_FAILED)
			return strerror(errno);
		request.command = STORE_GET;
		start(source, &request, (struct weft_call){.reply = reply, .reply_length = length});
		await_calls();
		munmap(reply, length);
		if (source->succeeded && source->reply_length == length) {
			printf("get %s: %u bytes\n", request.name, length);
			return NULL;
		}
	}
	return "no server that can be reached has it";
}

static bool run(const char *line)
{
	struct store_request request = {0};
	char verb[8], path[4096];

	if (sscanf(line, "%7s %127s%*1[ \t] %4095[^\r\n]", verb, request.name, path) != 3 ||
	    (strcmp(verb, "put") != 0 && strcmp(verb, "get") != 0)) {
		printf("failed: write 'put NAME FILE' or 'get NAME FILE', with a NAME of up to 127 bytes\n");
		return false;
	}

	const bool is_put = verb[0] == 'p';
	const int fd = open(path, is_put ? O_RDONLY | O_NONBLOCK : O_RDWR | O_CREAT, 0600);
	const char *failure = fd < 0   ? strerror(errno)
	                      : is_put ? put(request, fd)
	                               : get(request, fd);

	if (failure != NULL)
		printf("failed to %s %s: %s\n", verb, request.name, failure);
	close(fd);
	return failure == NULL;
}

int main(int argc, char **argv)
{
	const struct weft_engine_opts opts = {.size = sizeof(opts)};
	struct weft_client_opts client = {
		.size = sizeof(client),
		.service = STORE_SERVICE,
		.patience_ms = 2000,
	};
	struct weft_engine *engine;
	struct weft_error error;
	bool all_succeeded = true;

	if (argc < 2 || argc > 1 + (int)MAX_REPLICAS) {
		fprintf(stderr, "usage: store_client NID... (1 to %u servers)\n", MAX_REPLICAS);
		return 2;
	}
	if (weft_engine_create(&opts, &engine, &error) < 0) {
		fprintf(stderr, "%s\n", error.text);
		return 1;
	}
	worker = weft_engine_worker(engine, 0);
	for (; argv[1 + replica_count] != NULL; replica_count++) {
		struct replica *replica = &replicas[replica_count];

		replica->nid = argv[1 + replica_count];
		if (weft_nid_parse(replica->nid, &client.server.nid, &error) < 0) {
			fprintf(stderr, "%s\n", error.text);
			return 2;
		}

		const int status = weft_client_open(worker, &client, &replica->client);

		if (status != 0) {
			fprintf(stderr, "%s: %s\n", replica->nid, weft_status_text(status));
			return 1;
		}
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (char line[8192]; fgets(line, sizeof(line), stdin) != NULL;)
		all_succeeded &= run(line);
	weft_engine_destroy(engine, 1000);
	return !all_succeeded;
}
