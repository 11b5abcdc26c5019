#include "weftctl/engine.h"

#include "common/text.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_ENGINES  256U
#define FOLDERS_TEXT 256U
#define ROLL_CALL_MS 2000U /* for one that is only being listed */

/* The engines in the runtime folders, each with a connection until it has said who it is. */
struct roll {
	uint32_t count;
	uint32_t foreign;
	char folders[FOLDERS_TEXT]; /* where it looked, for messages */
	struct engine engines[MAX_ENGINES];
	struct pollfd calls[MAX_ENGINES];
	json_t *selves[MAX_ENGINES];
};

/* ---- One call ---- */

/* A descriptor, or a negative errno. Root aside, nobody takes another user's word. */
static int dial(struct engine *engine)
{
	const struct timeval patience = {engine->timeout_ms / 1000,
	                                 engine->timeout_ms % 1000 * 1000L};
	const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct ucred owner = {0};
	socklen_t length = sizeof(owner);
	int status = 0;

	if (fd < 0)
		return -errno;
	if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) != 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) != 0 ||
	    connect(fd, (const struct sockaddr *)&engine->address, sizeof(engine->address)) != 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &length) != 0)
		status = -errno;
	else if (geteuid() != 0 && owner.uid != geteuid())
		status = -EACCES;
	if (status != 0)
		close(fd);
	engine->pid = owner.pid;
	return status != 0 ? status : fd;
}

/* An engine that hangs up early has said why, so a failure shows in the reading. */
static void send_request(int fd, const char *text)
{
	for (size_t left = strlen(text); left > 0;) {
		const ssize_t sent = send(fd, text, left, MSG_NOSIGNAL);

		if (sent < 0)
			break;
		text += sent;
		left -= (size_t)sent;
	}
	shutdown(fd, SHUT_WR);
}

/* Closes @p fd. With NULL, errno is EAGAIN if the time ran out. */
static json_t *read_outcome(int fd)
{
	FILE *const stream = fdopen(fd, "r");
	json_t *outcome;
	int cause;

	if (stream == NULL) {
		close(fd);
		return NULL;
	}
	outcome = json_loadf(stream, JSON_DISABLE_EOF_CHECK, NULL);
	cause = ferror(stream) ? errno : ECONNRESET;
	fclose(stream);
	errno = cause;
	return outcome;
}

static int explain_silence(const struct engine *engine, int cause, struct weft_error *error)
{
	char time[QUANTITY_TEXT];

	if (cause == EAGAIN)
		return explain(
			error, EXIT_FAILURE,
			"process %d gave no answer in %s, and may still act on the request; check that it is not stopped, or raise --timeout",
			engine->pid, format_time((double)engine->timeout_ms * NS_PER_MS, time));
	return explain(error, EXIT_FAILURE, "lost the engine at %s: %s; check that it still runs",
	               engine->address.sun_path, strerror(cause));
}

static int take_outcome(const json_t *outcome, json_t **answer, struct weft_error *error)
{
	const char *const failure = json_string_value(json_object_get(outcome, "error"));
	const json_t *const silent = json_object_get(outcome, "silent");

	if (failure != NULL)
		return explain(error, EXIT_FAILURE, "%s", failure);
	*answer = json_incref(json_object_get(outcome, "answer"));
	if (json_array_size(silent) == 0)
		return EXIT_SUCCESS;
	return explain(
		error, EXIT_FAILURE,
		"worker %lld%s not being polled, so the answer is incomplete; see that the program calls weft_poll() or weft_wait() on every worker",
		json_integer_value(json_array_get(silent, 0)),
		json_array_size(silent) == 1 ? " is" : " and others are");
}

int engine_ask(const struct engine *engine, json_t *request, json_t **answer,
               struct weft_error *error)
{
	struct engine dialled = *engine;
	char *const text = json_dumps(request, JSON_COMPACT);
	const int fd = text != NULL ? dial(&dialled) : -ENOMEM;
	json_t *outcome;
	int status;

	json_decref(request);
	if (fd >= 0)
		send_request(fd, text);
	free(text);
	outcome = fd >= 0 ? read_outcome(fd) : NULL;
	if (outcome == NULL)
		return explain_silence(engine, fd < 0 ? -fd : errno, error);
	status = take_outcome(outcome, answer, error);
	json_decref(outcome);
	return status;
}

/* ---- The roll ---- */

static int is_control_socket(const struct dirent *entry)
{
	return fnmatch("*.*.control", entry->d_name, 0) == 0;
}

static void enrol(struct roll *roll, const char *folder, const char *name, uint32_t timeout_ms)
{
	struct engine engine = {.address.sun_family = AF_UNIX, .timeout_ms = timeout_ms};
	const size_t room = sizeof(engine.address.sun_path);
	const int fd = (size_t)snprintf(engine.address.sun_path, room, "%s/%s", folder, name) < room
	                       ? dial(&engine)
	                       : -ENAMETOOLONG;

	roll->foreign += fd == -EACCES;
	if (fd < 0)
		return;
	send_request(fd, "{\"ask\": \"engine\"}");
	roll->engines[roll->count] = engine;
	roll->calls[roll->count++] = (struct pollfd){.fd = fd, .events = POLLIN};
}

static void enrol_folder(struct roll *roll, const char *folder, uint32_t timeout_ms)
{
	struct dirent **entries = NULL;
	const int count = scandir(folder, &entries, is_control_socket, versionsort);

	roll->foreign += count < 0 && errno == EACCES;
	for (int i = 0; i < count; i++) {
		if (roll->count < MAX_ENGINES)
			enrol(roll, folder, entries[i]->d_name, timeout_ms);
		free(entries[i]);
	}
	free(entries);
}

static void roll_open(struct roll *roll, uint32_t timeout_ms)
{
	char text[WEFT_RUNTIME_PATH_TEXT];
	const char *folder;

	*roll = (struct roll){0};
	for (uint32_t i = 0; (folder = weft_runtime_search_dir(i, text)) != NULL; i++) {
		const size_t used = strlen(roll->folders);

		snprintf(roll->folders + used, sizeof(roll->folders) - used, "%s%s",
		         i ? " or " : "", folder);
		enrol_folder(roll, folder, timeout_ms);
	}
}

/* The place of the next to answer, or -1. So a stopped process holds up no other. */
static int roll_hear(struct roll *roll, uint32_t timeout_ms)
{
	bool awaited = false;

	for (uint32_t i = 0; i < roll->count; i++)
		awaited |= roll->calls[i].fd >= 0;
	if (!awaited || poll(roll->calls, roll->count, (int)timeout_ms) <= 0)
		return -1;
	for (uint32_t i = 0; i < roll->count; i++) {
		if (roll->calls[i].revents == 0)
			continue;
		json_t *const outcome = read_outcome(roll->calls[i].fd);

		roll->calls[i].fd = -1;
		roll->selves[i] = json_incref(json_object_get(outcome, "answer"));
		json_decref(outcome);
		return (int)i;
	}
	return -1;
}

static void roll_close(struct roll *roll)
{
	for (uint32_t i = 0; i < roll->count; i++) {
		if (roll->calls[i].fd >= 0)
			close(roll->calls[i].fd);
		json_decref(roll->selves[i]);
	}
}

static const char *name_of(const struct engine *engine)
{
	return strrchr(engine->address.sun_path, '/') + 1;
}

int engines_list(const struct command *command, json_t **answer, struct weft_error *error)
{
	struct roll roll;
	int status = 0;

	roll_open(&roll, command->timeout_ms);
	while (roll_hear(&roll,
	                 command->flags[FLAG_TIMEOUT] ? command->timeout_ms : ROLL_CALL_MS) >= 0)
		continue;
	*answer = json_array();
	for (uint32_t i = 0; i < roll.count; i++) {
		json_t *const item = json_pack("{si so* sb}", "pid", roll.engines[i].pid, "socket",
		                               json_string(name_of(&roll.engines[i])), "answers",
		                               roll.selves[i] != NULL);

		json_object_update(item, roll.selves[i]);
		status |= json_array_append_new(*answer, item);
	}
	roll_close(&roll);
	return status == 0 ? EXIT_SUCCESS
	                   : explain(error, EXIT_FAILURE, "out of memory; free some");
}

/* ---- Choosing ---- */

bool engine_has_nid(const json_t *self, struct weft_nid nid)
{
	const json_t *const nids = json_object_get(self, "nids");
	char text[WEFT_NID_TEXT];

	for (size_t i = 0; i < json_array_size(nids); i++) {
		const char *const own = json_string_value(json_array_get(nids, i));

		if (own != NULL && strcmp(own, weft_nid_format(nid, text)) == 0)
			return true;
	}
	return false;
}

/* How many fit the choice, the last of which is @p chosen. */
static uint32_t choose(struct roll *roll, const char *choice, struct weft_nid nid,
                       struct engine *chosen)
{
	uint32_t fitting = 0;

	for (int i;
	     nid.value != 0 && fitting == 0 && (i = roll_hear(roll, chosen->timeout_ms)) >= 0;) {
		fitting = engine_has_nid(roll->selves[i], nid);
		*chosen = roll->engines[i];
	}
	for (uint32_t i = 0; nid.value == 0 && i < roll->count; i++) {
		char pid[QUANTITY_TEXT];

		snprintf(pid, sizeof(pid), "%d", roll->engines[i].pid);
		if (choice != NULL && strcmp(choice, pid) != 0 &&
		    strcmp(choice, name_of(&roll->engines[i])) != 0)
			continue;
		*chosen = roll->engines[i];
		fitting++;
	}
	return fitting;
}

int engine_find(const struct command *command, struct engine *engine, struct weft_error *error)
{
	const char *const choice = command->flags[FLAG_ENGINE];
	const struct weft_nid nid = choice != NULL && strchr(choice, '@') != NULL
	                                    ? cli_nid(choice)
	                                    : (struct weft_nid){0};
	struct roll roll;
	const char *const folder = roll.folders;
	uint32_t fitting;

	engine->timeout_ms = command->timeout_ms;
	roll_open(&roll, command->timeout_ms);
	fitting = choose(&roll, choice, nid, engine);
	roll_close(&roll);
	if (fitting == 1)
		return EXIT_SUCCESS;
	if (fitting > 1)
		return explain(
			error, EXIT_FAILURE,
			"%u engines run in %s; give --engine the PID, a NID or the socket of one that weftctl engines lists",
			fitting, choice != NULL ? "that process" : folder);
	if (roll.count > 0)
		return explain(error, EXIT_FAILURE,
		               "no engine in %s answers to '%s'; see weftctl engines", folder,
		               choice);
	if (roll.foreign > 0)
		return explain(
			error, EXIT_FAILURE,
			"what runs in %s is another user's; run weftctl as that user, or as root",
			folder);
	if (geteuid() == 0 && getenv("SUDO_USER") != NULL && getenv("WEFT_RUNTIME_DIR") == NULL)
		return explain(
			error, EXIT_FAILURE,
			"no engine of root's runs in %s; start weftd, or to reach an engine of your own user, run weftctl without sudo",
			folder);
	return explain(
		error, EXIT_FAILURE,
		"no engine with a control socket runs in %s; start weftd, or set WEFT_RUNTIME_DIR to its folder",
		folder);
}

int engine_find_and_ask(const struct command *command, json_t *request, json_t **answer,
                        struct weft_error *error)
{
	struct engine engine;
	const int status = engine_find(command, &engine, error);

	if (status == EXIT_SUCCESS)
		return engine_ask(&engine, request, answer, error);
	json_decref(request);
	return status;
}
