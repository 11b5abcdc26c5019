/*
 * One server of the object store. It keeps each object in a file, with the object's version as the
 * file's modification time, and streams objects of any length through two small buffers.
 *
 * Usage: store_server NID FOLDER
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <weft/rpc.h>

#include "store.h"

#define BUFFERS      2U
#define BUFFER_BYTES (512U << 10)
#define NS_PER_S     1000000000U

/* A buffer, and the range of the object that it is moving. */
struct part {
	struct job *job;
	struct weft_transfer range;
};

/* A STORE_PUT or a STORE_GET in progress. */
struct job {
	struct weft_request *request;
	const struct store_request *asked;
	int fd;
	char new_name[16]; /* a STORE_PUT writes to this file, and renames it when it is whole */
	uint64_t length;
	uint64_t next; /* the offset of the next range */
	uint32_t moving;
	int result;
	struct part parts[BUFFERS];
	char memory[];
};

static struct weft_engine *engine;

static uint64_t version_of(const struct stat *file)
{
	return (uint64_t)file->st_mtim.tv_sec * NS_PER_S + (uint64_t)file->st_mtim.tv_nsec;
}

/* weft orders the calls of one client. Between clients, the higher version wins. */
static int commit(const struct job *job)
{
	const struct timespec version = {(time_t)(job->asked->version / NS_PER_S),
	                                 (long)(job->asked->version % NS_PER_S)};
	const struct timespec times[] = {version, version};
	struct stat old;

	if (stat(job->asked->name, &old) == 0 && version_of(&old) > job->asked->version)
		return unlink(job->new_name) < 0 ? -errno : 0;
	if (futimens(job->fd, times) < 0 || rename(job->new_name, job->asked->name) < 0)
		return -errno;
	return 0;
}

static void finish(struct job *job)
{
	if (job->asked->command == STORE_PUT && job->result == 0)
		job->result = commit(job);
	if (job->asked->command == STORE_PUT && job->result != 0)
		unlink(job->new_name);
	close(job->fd);
	weft_request_reply(job->request, job->result, NULL, 0, NULL, NULL);
	free(job);
}

/* Start moving the next range through @p part, unless the job is complete or has failed. */
static void start_part(struct job *job, struct part *part)
{
	struct weft_transfer *range = &part->range;
	const uint64_t left = job->length - job->next;

	if (left == 0 || job->result != 0)
		return;
	range->offset = job->next;
	range->length = left < BUFFER_BYTES ? left : BUFFER_BYTES;
	job->next += range->length;
	if (job->asked->command == STORE_PUT)
		job->result = weft_request_pull_range(job->request, range);
	else if (pread(job->fd, range->addr, range->length, (off_t)range->offset) ==
	         (ssize_t)range->length)
		job->result = weft_request_push(job->request, range);
	else
		job->result = -EIO;
	job->moving += job->result == 0;
}

/* If the caller gives up, weft fails the transfers, so the job ends here too. */
static void on_moved(int status, void *arg)
{
	struct part *part = arg;
	struct job *job = part->job;
	const struct weft_transfer *range = &part->range;

	job->moving--;
	if (status == 0 && job->asked->command == STORE_PUT &&
	    pwrite(job->fd, range->addr, range->length, (off_t)range->offset) !=
	            (ssize_t)range->length)
		status = -EIO;
	if (status != 0)
		job->result = status;
	start_part(job, part);
	if (job->moving == 0)
		finish(job);
}

static int start_job(struct weft_request *request, int fd, uint64_t length)
{
	const struct store_request *asked = request->bytes;
	const size_t bytes = length < BUFFERS * BUFFER_BYTES ? length : BUFFERS * BUFFER_BYTES;
	/* The buffers start as zeros and serve one request, so it is safe to pull in place. */
	struct job *job = calloc(1, sizeof(*job) + bytes);

	if (job == NULL)
		return -ENOMEM;
	*job = (struct job){
		.request = request, .asked = asked, .new_name = ".new-XXXXXX", .length = length};
	job->fd = asked->command == STORE_PUT ? mkstemp(job->new_name) : fd;
	job->result = job->fd < 0 ? -errno : 0;
	for (size_t i = 0; i * BUFFER_BYTES < bytes; i++) {
		job->parts[i].job = job;
		job->parts[i].range = (struct weft_transfer){
			.size = sizeof(struct weft_transfer),
			.flags = asked->command == STORE_PUT ? WEFT_TRANSFER_IN_PLACE : 0,
			.addr = job->memory + i * BUFFER_BYTES,
			.done = on_moved,
			.arg = &job->parts[i],
		};
		start_part(job, &job->parts[i]);
	}
	if (job->moving == 0)
		finish(job);
	return 0;
}

static void free_reply(int status, void *reply)
{
	(void)status;
	free(reply);
}

static int reply_with_stat(struct weft_request *request, const struct stat *file)
{
	struct store_stat *reply = malloc(sizeof(*reply));

	if (reply == NULL)
		return -ENOMEM;
	reply->version = version_of(file);
	reply->length = (uint64_t)file->st_size;
	return weft_request_reply(request, 0, reply, sizeof(*reply), free_reply, reply);
}

/* Returns zero if the request has been answered or will be, and otherwise its result. */
static int serve(struct weft_request *request)
{
	const struct store_request *asked = request->bytes;
	struct stat file;

	if (request->length != sizeof(*asked) || asked->command > STORE_GET ||
	    !memchr(asked->name, '\0', sizeof(asked->name)) || asked->name[0] == '.' ||
	    strchr(asked->name, '/'))
		return -EINVAL;
	if (asked->command == STORE_PUT)
		return start_job(request, -1, request->data_length);
	if (stat(asked->name, &file) < 0)
		return -errno;
	if (asked->command == STORE_STAT)
		return reply_with_stat(request, &file);

	const int fd = open(asked->name, O_RDONLY);
	const int status = fd < 0 ? -errno : start_job(request, fd, (uint64_t)file.st_size);

	if (fd >= 0 && status != 0)
		close(fd);
	return status;
}

static void on_request(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	const int result = serve(request);

	(void)worker, (void)arg;
	if (result != 0)
		weft_request_reply(request, result, NULL, 0, NULL, NULL);
}

static void stop(int signal)
{
	(void)signal;
	/* NOLINTNEXTLINE(bugprone-signal-handler): weft.h allows this call in a signal handler. */
	weft_engine_stop(engine);
}

int main(int argc, char **argv)
{
	struct weft_nid nid;
	const struct weft_engine_opts opts = {.size = sizeof(opts), .nids = &nid, .nid_count = 1};
	const struct weft_service_opts service = {
		.size = sizeof(service),
		.service = STORE_SERVICE,
		.on_request = on_request,
		.max_length = STORE_MAX_OBJECT,
	};
	struct weft_error error;
	char text[WEFT_NID_TEXT];

	if (argc != 3) {
		fprintf(stderr, "usage: store_server NID FOLDER\n");
		return 2;
	}
	if ((mkdir(argv[2], 0700) < 0 && errno != EEXIST) || chdir(argv[2]) < 0) {
		perror(argv[2]);
		return 1;
	}
	if (weft_nid_parse(argv[1], &nid, &error) < 0 ||
	    weft_engine_create(&opts, &engine, &error) < 0) {
		fprintf(stderr, "%s\n", error.text);
		return 1;
	}

	int status = weft_service_open(weft_engine_worker(engine, 0), &service);

	if (status == 0) {
		signal(SIGINT, stop);
		signal(SIGTERM, stop);
		printf("server: ready on %s\n", weft_nid_format(weft_engine_nid(engine, 0), text));
		fflush(stdout);
		status = weft_engine_run(engine, NULL, NULL);
	}
	if (status != 0)
		fprintf(stderr, "cannot serve: %s\n", weft_status_text(status));
	weft_engine_destroy(engine, 1000);
	return status != 0;
}
