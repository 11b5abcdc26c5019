#include "block/identity.h"

#include "block/export.h"
#include "common/text.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/loop.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

/* FNV-1a. */
#define HASH_START UINT64_C(0xcbf29ce484222325)
#define HASH_PRIME UINT64_C(0x100000001b3)

static uint64_t mix(uint64_t hash, const uint64_t *facts, size_t count)
{
	for (size_t i = 0; i < count * 8; i++)
		hash = (hash ^ (uint8_t)(facts[i / 8] >> i % 8 * 8)) * HASH_PRIME;
	return hash;
}

uint64_t identity_hash(const uint64_t *facts, size_t count)
{
	return mix(HASH_START, facts, count);
}

static ssize_t read_text(const char *path, void *text, size_t room)
{
	const int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -1;
	const ssize_t length = read(fd, text, room);

	close(fd);
	return length;
}

/* Returns false if the file is missing or blank. */
static bool mix_file(uint64_t *hash, const char *path)
{
	uint64_t text[32] = {0};

	if (read_text(path, text, sizeof(text)) <= 1)
		return false;
	*hash = mix(*hash, text, ARRAY_SIZE(text));
	return true;
}

uint64_t identity_random(void)
{
	uint64_t number;
	struct timespec now;

	if (getrandom(&number, sizeof(number), 0) == sizeof(number))
		return number;
	clock_gettime(CLOCK_REALTIME, &now);
	const uint64_t facts[] = {(uint64_t)getpid(), (uint64_t)now.tv_sec, (uint64_t)now.tv_nsec};

	return mix(HASH_START, facts, ARRAY_SIZE(facts));
}

uint64_t identity_handle(uint32_t index)
{
	return (identity_random() & ~HANDLE_INDEX_MASK) | index;
}

static uint64_t identity_of_boot(void)
{
	uint64_t hash = HASH_START;

	return mix_file(&hash, "/proc/sys/kernel/random/boot_id") ? hash : identity_random();
}

static bool mix_attribute(uint64_t *hash, dev_t device, const char *folder, const char *name)
{
	char path[96];

	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/%s/%s", major(device), minor(device),
	         folder, name);
	return mix_file(hash, path);
}

static bool describe(int fd, struct statx *file)
{
	return statx(fd, "", AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_BTIME, file) == 0;
}

/* For file systems such as NFS, which may say nothing lasting about a file but its inode number. */
static uint64_t identity_of_path(int fd)
{
	uint64_t path[PATH_MAX / sizeof(uint64_t)] = {0};
	char link[32];

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return readlink(link, (char *)path, sizeof(path)) > 0
	               ? mix(HASH_START, path, ARRAY_SIZE(path))
	               : 0;
}

static uint64_t identity_of_file(int fd, const struct statx *file)
{
	const uint64_t device = makedev(file->stx_dev_major, file->stx_dev_minor);
	const bool has_birth = file->stx_mask & STATX_BTIME;
	struct statvfs filesystem = {0};
	uint64_t generation = 0;

	fstatvfs(fd, &filesystem);
	/* Inode numbers are reused; the generation and the time of birth tell the files apart. */
	ioctl(fd, FS_IOC_GETVERSION, &generation);
	uint64_t facts[] = {
		filesystem.f_fsid,
		file->stx_ino,
		generation,
		has_birth ? (uint64_t)file->stx_btime.tv_sec : 0,
		has_birth ? file->stx_btime.tv_nsec : 0,
	};

	/* XFS gives the device's number as its id, and that can change with each mount. */
	if (facts[0] == device)
		facts[0] = 0;
	if (facts[0] == 0 && generation == 0 && !has_birth)
		facts[0] = identity_of_path(fd);
	return mix(HASH_START, facts, ARRAY_SIZE(facts));
}

/* A loop device is the part of its backing file that it shows, whatever its number. */
static bool mix_backing_file(uint64_t *hash, int device_fd, dev_t device, const char *folder)
{
	char path[PATH_MAX + 1] = "";
	struct loop_info64 loop;
	struct statx file;

	if (ioctl(device_fd, LOOP_GET_STATUS64, &loop) != 0)
		return false;
	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/%s/loop/backing_file", major(device),
	         minor(device), folder);
	const ssize_t length = read_text(path, path, sizeof(path));

	if (length <= 1)
		return false;
	path[length - 1] = '\0';
	const int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	/* In another mount namespace, the path may lead to another file. */
	const bool is_found = fd >= 0 && describe(fd, &file) && S_ISREG(file.stx_mode) &&
	                      file.stx_ino == loop.lo_inode &&
	                      makedev(file.stx_dev_major, file.stx_dev_minor) == loop.lo_device;

	if (is_found)
		*hash = mix(*hash, (const uint64_t[]){identity_of_file(fd, &file), loop.lo_offset},
		            2);
	if (fd >= 0)
		close(fd);
	return is_found;
}

static uint64_t identity_of_device(int fd, dev_t device)
{
	static const char *const names[] = {"wwid", "device/wwid", "dm/uuid", "md/uuid", "serial"};
	uint64_t hash = HASH_START;
	const char *const disk = mix_attribute(&hash, device, ".", "partition") ? ".." : ".";
	uint64_t facts[] = {device, identity_of_boot(), 0};

	mix_attribute(&hash, device, ".", "start");
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (mix_attribute(&hash, device, disk, names[i]))
			return hash;
	}
	if (mix_backing_file(&hash, fd, device, disk))
		return hash;
	/* Nothing identifies it, and its number may mean another disk after a reboot. */
	ioctl(fd, BLKGETDISKSEQ, &facts[2]);
	return mix(hash, facts, ARRAY_SIZE(facts));
}

uint64_t identity_of_store(int fd)
{
	struct statx file;

	if (!describe(fd, &file))
		return identity_random();
	return S_ISBLK(file.stx_mode)
	               ? identity_of_device(fd, makedev(file.stx_rdev_major, file.stx_rdev_minor))
	               : identity_of_file(fd, &file);
}
