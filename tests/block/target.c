/*
 * weftd's exports, as a client on weft/rpc.h sees them.
 * An argument is a pattern of tests to run, or after a "-", to leave out.
 */
#include <endian.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/block/rig.h"

#define WEFTD       "exec \"$WEFTD\" --hugepages never "
#define TWO_WORKERS "exec \"$WEFTD\" --no-huge --lcores 0@$CORE0,1@$CORE1 -- "
/* Run in a mount namespace: makes a sparse 8 MiB file on a file system of 1 MiB. */
#define SMALL_DISK                                                                                 \
	"mkdir small && mount -t tmpfs -o size=1m none small && truncate -s 8m small/f && "
/* Detaching a device that is open takes effect when weftd has exited. */
#define LOOP_OVER(file) "loop=$(losetup -f --show " file ") && exec 9<$loop && losetup -d $loop && "

/* An odd size, so that adjacent regions share pages and sectors. */
#define REGION_BYTES (MIB + 300001U)
#define REGIONS      6U
#define DISK_BYTES   (8 * MIB)
#define FLOOD        250U

static uint8_t model[DISK_BYTES];
static uint8_t noise[2 * MIB];
static uint8_t scratch[MIB];
static struct answer flood[FLOOD];
static uint32_t sector = 1; /* the export's sector size; TRIM skips partial sectors */

/* A part of the export with one request in flight at a time, so its contents are predictable. */
static struct region {
	struct block_request request;
	struct answer answer;
	union {
		uint8_t bytes[MIB];
		struct block_extent extents[8];
	};
} regions[REGIONS];

static struct block_request request(struct block_opened export, enum block_command command,
                                    uint64_t offset, uint32_t length)
{
	return (struct block_request){.command = (uint16_t)command,
	                              .length = length,
	                              .offset = offset,
	                              .handle = export.handle};
}

static struct block_request with(struct block_request plain, uint16_t flags)
{
	plain.flags = flags;
	return plain;
}

static void assert_same(const uint8_t *found, const uint8_t *expected, size_t length)
{
	assert_true(memcmp(found, expected, length) == 0);
}

static void assert_zeros(const uint8_t *bytes, size_t length)
{
	assert_int_equal(bytes[0], 0);
	assert_same(bytes, bytes + 1, length - 1);
}

static void start_request(struct client *client, struct block_opened export, uint32_t index,
                          struct random *random)
{
	static const enum block_command commands[] = {BLOCK_READ,  BLOCK_READ,  BLOCK_WRITE,
	                                              BLOCK_WRITE, BLOCK_WRITE, BLOCK_FLUSH,
	                                              BLOCK_TRIM,  BLOCK_ZERO,  BLOCK_EXTENTS};
	static const uint32_t limits[] = {600, 4096, 8192, 100000, MIB};
	struct region *region = &regions[index];
	const enum block_command command = commands[random_below(random, 9)];
	const uint32_t length = 1 + random_below(random, limits[random_below(random, 5)]);
	const uint32_t offset =
		index * REGION_BYTES + random_below(random, REGION_BYTES - length + 1);
	const uint32_t fua = random_below(random, 16) == 0 ? BLOCK_FUA : 0;
	const uint32_t no_hole =
		command == BLOCK_ZERO ? BLOCK_NO_HOLE * random_below(random, 2) : 0;
	const size_t first_sector = (offset + sector - 1) / sector;
	const size_t end_sector = (offset + length) / sector;
	uint8_t *bytes = command == BLOCK_WRITE ? noise + random_below(random, MIB) : region->bytes;

	region->request = with(request(export, command, offset, length), (uint16_t)(fua | no_hole));
	if (command == BLOCK_WRITE)
		memcpy(model + offset, bytes, length);
	else if (command == BLOCK_ZERO)
		memset(model + offset, 0, length);
	else if (command == BLOCK_TRIM && first_sector < end_sector)
		memset(model + first_sector * sector, 0, (end_sector - first_sector) * sector);
	call_async(client, region->request, bytes,
	           command == BLOCK_READ ? length : sizeof(region->extents), &region->answer);
}

static void check_extents(const struct region *region)
{
	const size_t count = region->answer.outcome.length / sizeof(region->extents[0]);
	uint64_t offset = region->request.offset;

	assert_true(count > 0);
	for (size_t i = 0; i < count; i++) {
		const uint32_t length = le32toh(region->extents[i].length);

		assert_in_range(length, 1,
		                region->request.offset + region->request.length - offset);
		if (le32toh(region->extents[i].flags) & BLOCK_HOLE)
			assert_zeros(model + offset, length);
		offset += length;
	}
}

static void check_reply(const struct region *region)
{
	assert_int_equal(await(&region->answer), 0);
	if (region->request.command == BLOCK_EXTENTS)
		check_extents(region);
	if (region->request.command != BLOCK_READ)
		return;
	assert_int_equal(region->answer.outcome.length, region->request.length);
	assert_same(region->bytes, model + region->request.offset, region->request.length);
}

/* Send random requests to a zeroed export, alternating regions between the two clients. */
static void check_against_model(struct client *const clients[2], const char *name, uint32_t rounds)
{
	static uint64_t stream;
	const struct block_opened export = open_export(clients[0], name);
	struct random random = random_start(++stream);

	assert_int_equal(export.size, DISK_BYTES);
	memset(model, 0, sizeof(model));
	for (uint32_t round = 0; round <= rounds; round++) {
		for (uint32_t i = 0; i < REGIONS; i++) {
			if (round > 0)
				check_reply(&regions[i]);
			if (round < rounds)
				start_request(clients[i % 2], export, i, &random);
		}
	}
	for (uint32_t i = 0; i < REGIONS; i++) {
		for (uint32_t at = 0; at < REGION_BYTES; at += MIB) {
			const uint32_t offset = i * REGION_BYTES + at;
			const uint32_t length = at == 0 ? MIB : REGION_BYTES - at;

			assert_int_equal(call(clients[i % 2],
			                      request(export, BLOCK_READ, offset, length), scratch),
			                 0);
			assert_same(scratch, model + offset, length);
		}
	}
}

static void assert_file_is_model(const char *path)
{
	FILE *file = fopen(path, "re");

	assert_non_null(file);
	for (uint32_t offset = 0; offset < DISK_BYTES; offset += MIB) {
		assert_int_equal(fread(scratch, MIB, 1, file), 1);
		assert_same(scratch, model + offset, MIB);
	}
	fclose(file);
}

static void check_ram_and_file(const char *command, uint32_t rounds)
{
	target_start(command);
	struct client *const clients[] = {client_start(NULL), client_start(NULL)};

	check_against_model(clients, "ram", rounds);
	check_against_model(clients, "file", rounds);
	assert_file_is_model("f");
}

static void random_requests_on_several_workers_under_64_descriptors(void **state)
{
	(void)state;
	check_ram_and_file("truncate -s 8m f && ulimit -n 64 && " TWO_WORKERS
	                   "--export ram=ram:8m --export file=f",
	                   100);
}

static void random_requests_while_sleeping(void **state)
{
	(void)state;
	check_ram_and_file("truncate -s 8m f && " WEFTD
	                   "--wait sleep --export ram=ram:8m --export file=f",
	                   40);
}

static void random_requests_while_spinning(void **state)
{
	(void)state;
	check_ram_and_file(
		"truncate -s 8m f && " WEFTD "--wait spin --export ram=ram:8m --export file=f", 10);
}

/* @p runs are the lengths of a hole, data, a hole and so on, from the start, and end with zero. */
static void assert_layout(struct client *client, struct block_opened export, const uint32_t *runs)
{
	struct region *region = &regions[0];
	uint32_t count = 0;

	call_async(client, request(export, BLOCK_EXTENTS, 0, (uint32_t) export.size),
	           region->extents, sizeof(region->extents), &region->answer);
	assert_int_equal(await(&region->answer), 0);
	for (; runs[count]; count++) {
		assert_int_equal(le32toh(region->extents[count].length), runs[count]);
		assert_int_equal(le32toh(region->extents[count].flags), count % 2 ? 0 : BLOCK_HOLE);
	}
	assert_int_equal(region->answer.outcome.length, count * sizeof(region->extents[0]));
}

static void holes_come_and_go(void **state)
{
	const uint32_t size = 72 * MIB; /* more than one fallocate() or RAM zeroing step */
	struct stat file;

	(void)state;
	target_start("truncate -s 72m f && " WEFTD "--export ram=ram:72m --export file=f");
	struct client *client = client_start(NULL);
	const struct block_opened exports[] = {open_export(client, "ram"),
	                                       open_export(client, "file")};

	for (uint32_t i = 0; i < 2; i++) {
		const struct block_opened export = exports[i];

		assert_layout(client, export, (uint32_t[]){size, 0});
		assert_int_equal(call(client, request(export, BLOCK_WRITE, 2 * MIB, MIB), noise),
		                 0);
		assert_int_equal(call(client, request(export, BLOCK_WRITE, 3 * MIB, MIB), noise),
		                 0);
		assert_int_equal(call(client, request(export, BLOCK_WRITE, size - MIB, MIB), noise),
		                 0);
		assert_layout(client, export,
		              (uint32_t[]){2 * MIB, 2 * MIB, size - 5 * MIB, MIB, 0});
		assert_int_equal(call(client, request(export, BLOCK_ZERO, 0, 4 * MIB), NULL), 0);
		assert_layout(client, export, (uint32_t[]){size - MIB, MIB, 0});
		assert_int_equal(call(client, request(export, BLOCK_TRIM, 0, size), NULL), 0);
		assert_layout(client, export, (uint32_t[]){size, 0});
		assert_int_equal(call(client,
		                      with(request(export, BLOCK_ZERO, MIB, MIB), BLOCK_NO_HOLE),
		                      NULL),
		                 0);
	}
	assert_layout(client, exports[0], (uint32_t[]){MIB, MIB, size - 2 * MIB, 0});
	assert_int_equal(stat("f", &file), 0);
	assert_in_range(file.st_blocks * 512, MIB, 2 * MIB);
}

static void assert_refuses_malformed(struct client *client, struct block_opened export)
{
	const struct block_request read = {htole16(BLOCK_READ), 0, htole32(512), 0, export.handle};
	const struct block_request write = {htole16(BLOCK_WRITE), 0, htole32(512), 0,
	                                    export.handle};
	const struct block_request open = {.command = htole16(BLOCK_OPEN), .length = htole32(3)};
	const struct weft_call calls[] = {
		{.request = &read, .request_length = 8, .reply = scratch, .reply_length = 512},
		{.request = &read, .request_length = 24, .reply = scratch, .reply_length = 511},
		{.request = &write, .request_length = 24},
		{.request = &write, .request_length = 24, .data = noise, .data_length = MIB},
		{.request = &open, .request_length = 24, .reply = scratch, .reply_length = 512},
	};
	const struct block_request requests[] = {
		request(export, 0, 0, 1),
		request(export, BLOCK_GET_WRITE_LOG + 1, 0, 1),
		request(export, BLOCK_GET_SIZE, 0, 0), /* with no room for it */
		request(export, BLOCK_EXTENTS, 0, 0),
		request(export, BLOCK_EXTENTS, 0, 512), /* with no room for one */
		request(export, BLOCK_READ, 0, MIB + 1),
		with(request(export, BLOCK_TRIM, 0, 1), 0x10),
	};

	for (size_t i = 0; i < sizeof(calls) / sizeof(calls[0]); i++)
		assert_int_equal(call_raw(client, calls[i]), BLOCK_INVALID);
	for (size_t i = 0; i < sizeof(requests) / sizeof(requests[0]); i++)
		assert_int_equal(call(client, requests[i], NULL), BLOCK_INVALID);
}

static void assert_keeps_to_range(struct client *client, struct block_opened export)
{
	const uint64_t offsets[] = {export.size - 511, export.size, UINT64_MAX - 100, INT64_MAX};

	for (enum block_command command = BLOCK_READ; command <= BLOCK_EXTENTS; command++) {
		for (uint32_t i = 0; i < 4 && command != BLOCK_FLUSH; i++)
			assert_int_equal(
				call(client, request(export, command, offsets[i], 512), scratch),
				BLOCK_OUT_OF_RANGE);
		assert_int_equal(
			call(client, request(export, command, export.size - 512, 512), scratch), 0);
	}
	assert_int_equal(call(client, request(export, BLOCK_WRITE, export.size, 0), scratch), 0);
}

static void bad_requests_are_refused_and_the_client_goes_on(void **state)
{
	struct block_opened export;

	(void)state;
	target_start("truncate -s 2100001 f && echo text > g && " WEFTD
	             "--export ram=ram:2100001 --export file=f --export ro=g,ro --export ro2=g,ro");
	struct client *client = client_start(NULL);

	assert_int_equal(try_open(client, "ra", &export), BLOCK_NO_EXPORT);
	assert_int_equal(try_open(client, "", &export), BLOCK_NO_EXPORT);
	for (uint32_t i = 0; i < 2; i++) {
		export = open_export(client, i ? "file" : "ram");
		assert_int_equal(export.flags, i ? BLOCK_HAS_LEASES : 0);
		assert_refuses_malformed(client, export);
		assert_keeps_to_range(client, export);
	}
	assert_true(shell("truncate -s 1000 f"));
	assert_int_equal(call(client, request(export, BLOCK_READ, 0, 4096), scratch),
	                 BLOCK_IO_ERROR);
	assert_int_equal(call(client, request(export, BLOCK_EXTENTS, 0, 4096), scratch),
	                 BLOCK_IO_ERROR);
	assert_int_equal(call(client, request(export, BLOCK_FLUSH, 0, 0), NULL), BLOCK_LOST);
	assert_int_equal(open_export(client, "file").size, 1000);

	export = open_export(client, "ro");
	assert_int_equal(export.flags, BLOCK_READ_ONLY);
	assert_int_equal(call(client, request(export, BLOCK_WRITE, 0, 4), noise),
	                 BLOCK_IS_READ_ONLY);
	assert_int_equal(call(client, request(export, BLOCK_TRIM, 0, 4), NULL), BLOCK_IS_READ_ONLY);
	assert_int_equal(call(client, request(export, BLOCK_ZERO, 0, 4), NULL), BLOCK_IS_READ_ONLY);
	assert_int_equal(call(client, request(export, BLOCK_FLUSH, 0, 0), NULL), 0);
	assert_int_equal(call(client, request(export, BLOCK_READ, 0, 5), scratch), 0);
	assert_memory_equal(scratch, "text\n", 5);
}

static void only_allowed_nids_are_served_even_with_a_handle(void **state)
{
	struct block_opened refused;

	(void)state;
	target_start(WEFTD "--export a=ram:1m,allow=8@shm,allow=2@shm --export all=ram:1m");
	struct client *allowed = client_start((const char *[]){"2@shm", NULL});
	struct client *others[] = {client_start((const char *[]){"3@shm", NULL}),
	                           client_start(NULL)};
	const struct block_opened export = open_export(allowed, "a");
	const struct block_request read = request(export, BLOCK_READ, 0, 1);

	assert_int_equal(call(allowed, read, scratch), 0);
	for (uint32_t i = 0; i < 2; i++) {
		assert_int_equal(try_open(others[i], "a", &refused), BLOCK_FORBIDDEN);
		assert_int_equal(call(others[i], read, scratch), BLOCK_FORBIDDEN);
		assert_int_equal(open_export(others[i], "all").size, MIB);
	}
}

static void any_rail_of_a_peer_over_tcp_admits_it(void **state)
{
	(void)state;
	target_start(
		"truncate -s 8m f && " TWO_WORKERS "--port $PORT --nid 127.0.0.1@tcp "
		"--export file=f,allow=127.0.0.3@tcp1,insecure --export ram=ram:8m,allow=127.0.0.2@tcp,insecure");
	struct client *client = client_of(
		"127.0.0.1@tcp", (const char *[]){"127.0.0.2@tcp", "127.0.0.3@tcp1", NULL});

	check_against_model((struct client *[]){client, client}, "file", 10);
	check_against_model((struct client *[]){client, client}, "ram", 10);
}

static void a_restart_makes_handles_stale_and_shows_what_is_gone(void **state)
{
	static const char command[] = WEFTD "--export ram=ram:1m --export kept=f --export new=g";
	static const char *const names[] = {"ram", "kept", "new"};
	struct block_opened before[3];

	(void)state;
	assert_true(shell("truncate -s 1m f g"));
	target_start(command);
	struct client *client = client_start(NULL);

	for (uint32_t i = 0; i < 3; i++) {
		before[i] = open_export(client, names[i]);
		assert_int_equal(call(client, request(before[i], BLOCK_WRITE, 0, MIB), noise), 0);
	}
	target_stop(SIGKILL);
	assert_true(shell("rm g && truncate -s 1m g"));
	target_start(command);
	for (uint32_t i = 0; i < 3; i++) {
		const struct block_opened after = open_export(client, names[i]);

		assert_int_equal(call(client, request(before[i], BLOCK_ZERO, 0, MIB), NULL),
		                 BLOCK_STALE);
		assert_int_equal(after.store_id == before[i].store_id, i == 1);
		assert_int_not_equal(after.cache_id, before[i].cache_id);
		assert_int_equal(call(client, request(after, BLOCK_READ, 0, MIB), scratch), 0);
		if (i == 1)
			assert_same(scratch, noise, MIB);
		else
			assert_zeros(scratch, MIB);
	}
}

static void a_frozen_flood_holds_up_neither_others_nor_the_exit(void **state)
{
	(void)state;
	/* With the default timeouts, dropping the frozen clients after 30 s would hide a stall. */
	target_start("truncate -s 8m f && " WEFTD
	             "--peer-timeout 1h --op-timeout 1h --export file=f");
	struct client *const clients[] = {client_start(NULL), client_start(NULL),
	                                  client_start(NULL)};

	/* Together, the two frozen clients ask for twice as much as the buffer pool holds. */
	for (uint32_t i = 1; i < 3; i++) {
		const struct block_opened export = open_export(clients[i], "file");

		for (uint32_t j = 0; j < FLOOD; j++)
			call_async(clients[i], request(export, BLOCK_READ, 0, MIB), scratch, MIB,
			           &flood[j]);
		weft_flush(clients[i]->worker);
		clients[i]->frozen = true;
	}
	check_against_model((struct client *[]){clients[0], clients[0]}, "file", 10);
	target_stop(SIGTERM);
}

static void an_open_waits_for_earlier_clients_changes(void **state)
{
	(void)state;
	target_start("truncate -s 8m f && " WEFTD "--export file=f --export ram=ram:1m");
	struct client *const first = client_start(NULL);
	struct client *const second = client_start(NULL);
	const struct block_opened export = open_export(first, "file");

	(void)open_export(second, "ram");
	/* The write is queued behind more syncs than one client may have in flight. */
	for (uint32_t i = 0; i < FLOOD - 1; i++)
		call_async(first, with(request(export, BLOCK_ZERO, MIB, 4096), BLOCK_FUA), NULL, 0,
		           &flood[i]);
	call_async(first, request(export, BLOCK_WRITE, 0, 512), noise, 512, &flood[FLOOD - 1]);
	(void)open_export(first, "ram");
	assert_int_equal(
		call(second, request(open_export(second, "file"), BLOCK_READ, 0, 512), scratch), 0);
	assert_same(scratch, noise, 512);
}

static void writes_under_way_at_sigterm_are_done_or_can_be_sent_again(void **state)
{
	const uint32_t each = DISK_BYTES / 256;

	(void)state;
	const pid_t target = target_start("truncate -s 8m f && " WEFTD "--export file=f");
	struct client *client = client_start(NULL);
	struct block_opened export = open_export(client, "file");

	memset(model, 0, sizeof(model));
	for (uint32_t i = 0; i < FLOOD; i++) {
		memcpy(model + i * each, noise + i, each);
		call_async(client, with(request(export, BLOCK_WRITE, i * each, each), BLOCK_FUA),
		           noise + i, 0, &flood[i]);
	}
	assert_int_equal(await(&flood[0]), 0);
	assert_int_equal(kill(target, SIGTERM), 0);
	while (access("run/1@shm", F_OK) == 0)
		poll_clients();
	target_stop(SIGTERM);
	target_start(WEFTD "--export file=f");
	export = open_export(client, "file");
	for (uint32_t i = 0; i < FLOOD; i++) {
		if (await(&flood[i]) == 0)
			continue;
		assert_int_equal(flood[i].outcome.result, BLOCK_STALE);
		assert_int_equal(
			call(client, request(export, BLOCK_WRITE, i * each, each), noise + i), 0);
	}
	assert_file_is_model("f");
}

static void skip_unless(const char *command, const char *reason)
{
	if (shell(command))
		return;
	print_message("# skipped: needs %s\n", reason);
	skip();
}

static void a_full_disk_says_so_until_there_is_room(void **state)
{
	(void)state;
	skip_unless("unshare -Urm mount -t tmpfs none .", "user namespaces, to mount a small disk");
	target_start("exec unshare -Urm sh -c '" SMALL_DISK WEFTD "--export file=small/f'");
	struct client *client = client_start(NULL);
	const struct block_opened export = open_export(client, "file");
	const struct block_request write = request(export, BLOCK_WRITE, 2 * MIB, MIB);
	const struct block_request zero =
		with(request(export, BLOCK_ZERO, 4 * MIB, MIB), BLOCK_NO_HOLE);

	assert_int_equal(call(client, request(export, BLOCK_WRITE, 0, MIB / 2), noise), 0);
	/* Half of it fits, so the kernel first reports a short write. */
	assert_int_equal(call(client, write, noise), BLOCK_NO_SPACE);
	assert_int_equal(call(client, zero, NULL), BLOCK_NO_SPACE);
	assert_int_equal(call(client, request(export, BLOCK_TRIM, 0, MIB), NULL), 0);
	assert_int_equal(call(client, with(write, BLOCK_FUA), noise), 0);
	/* tmpfs cannot zero a range, so zeros are written. */
	assert_int_equal(
		call(client, with(request(export, BLOCK_ZERO, 2 * MIB, MIB), BLOCK_NO_HOLE), NULL),
		0);
	assert_int_equal(call(client, request(export, BLOCK_READ, 2 * MIB, MIB), scratch), 0);
	assert_zeros(scratch, MIB);
}

static void skip_without_loop_devices(void)
{
	skip_unless("unshare -m losetup -f > /dev/null", "root and loop devices");
}

static void random_requests_on_a_block_device(void **state)
{
	(void)state;
	skip_without_loop_devices();
	target_start("truncate -s 8m f && " LOOP_OVER("f") WEFTD "--export device=$loop");
	struct client *client = client_start(NULL);

	/* A loop device discards by punching a hole. */
	sector = 512;
	check_against_model((struct client *[]){client, client}, "device", 30);
	sector = 1;
	/* The file behind the device has only what has left the device's cache. */
	assert_int_equal(
		call(client, request(open_export(client, "device"), BLOCK_FLUSH, 0, 0), NULL), 0);
	assert_file_is_model("f");
}

static void a_failed_sync_fails_every_flush_beside_it_and_makes_handles_stale(void **state)
{
	(void)state;
	skip_without_loop_devices();
	target_start("exec unshare -m sh -c '" SMALL_DISK LOOP_OVER("small/f") WEFTD
	             "--export device=$loop --export ram=ram:1m'");
	struct client *client = client_start(NULL);
	const struct block_opened export = open_export(client, "device");

	for (uint32_t i = 0; i < 3; i++)
		assert_int_equal(call(client, request(export, BLOCK_WRITE, i * MIB, MIB), noise),
		                 0);
	/* The kernel reports the writeback error only to the first sync. */
	for (uint32_t i = 0; i < 8; i++)
		call_async(client, request(export, BLOCK_FLUSH, 0, 0), NULL, 0, &flood[i]);
	assert_int_equal(await(&flood[0]), BLOCK_LOST);
	for (uint32_t i = 1; i < 8; i++)
		assert_true(await(&flood[i]) == BLOCK_LOST || await(&flood[i]) == BLOCK_STALE);
	for (enum block_command command = BLOCK_READ; command <= BLOCK_EXTENTS; command++)
		assert_int_equal(call(client, request(export, command, 0, 512), scratch),
		                 BLOCK_STALE);
	assert_int_not_equal(open_export(client, "device").cache_id, export.cache_id);
	assert_int_equal(call(client, request(open_export(client, "ram"), BLOCK_FLUSH, 0, 0), NULL),
	                 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(random_requests_on_several_workers_under_64_descriptors),
		RIG_TEST(random_requests_while_sleeping),
		RIG_TEST(random_requests_while_spinning),
		RIG_TEST(random_requests_on_a_block_device),
		RIG_TEST(holes_come_and_go),
		RIG_TEST(bad_requests_are_refused_and_the_client_goes_on),
		RIG_TEST(only_allowed_nids_are_served_even_with_a_handle),
		RIG_TEST(any_rail_of_a_peer_over_tcp_admits_it),
		RIG_TEST(an_open_waits_for_earlier_clients_changes),
		RIG_TEST(a_restart_makes_handles_stale_and_shows_what_is_gone),
		RIG_TEST(a_frozen_flood_holds_up_neither_others_nor_the_exit),
		RIG_TEST(writes_under_way_at_sigterm_are_done_or_can_be_sent_again),
		RIG_TEST(a_full_disk_says_so_until_there_is_room),
		RIG_TEST(a_failed_sync_fails_every_flush_beside_it_and_makes_handles_stale),
	};
	struct random random = random_start(0);

	for (size_t i = 0; i < sizeof(noise); i += sizeof(uint64_t))
		memcpy(noise + i, &(uint64_t){random_next(&random)}, sizeof(uint64_t));
	if (argc > 1 && argv[1][0] == '-')
		cmocka_set_skip_filter(argv[1] + 1);
	else if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
