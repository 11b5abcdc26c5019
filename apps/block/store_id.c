/* Computes store ids, by which a gateway recognises a file or device again, and random ids. */
#include "block/export.h"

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
#include <unistd.h>

/* The parameters of the 64-bit FNV-1a hash. */
#define HASH_START UINT64_C(0xcbf29ce484222325)
#define HASH_PRIME UINT64_C(0x100000001b3)

static uint64_t hash_add(uint64_t hash, const uint64_t *inputs, size_t count)
{
	for (size_t i = 0; i < count * 8; i++)
		hash = (hash ^ (uint8_t)(inputs[i / 8] >> i % 8 * 8)) * HASH_PRIME;
	return hash;
}

uint64_t hash_words(const uint64_t *inputs, size_t count)
{
	return hash_add(HASH_START, inputs, count);
}

ssize_t read_small_file(const char *path, void *bytes, size_t room)
{
	const int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -1;
	const ssize_t length = read(fd, bytes, room);

	close(fd);
	return length;
}

/* Add a file's first 256 bytes to @p hash. Returns false if the file is missing or empty. */
static bool hash_add_file(uint64_t *hash, const char *path)
{
	uint64_t text[32] = {0};

	if (read_small_file(path, text, sizeof(text)) <= 1)
		return false;
	*hash = hash_add(*hash, text, ARRAY_SIZE(text));
	return true;
}

uint64_t random_id(void)
{
	uint64_t number;

	/* getrandom() fails only if a signal interrupts its wait for entropy, early in the boot. */
	while (getrandom(&number, sizeof(number), 0) < 0)
		continue;
	return number;
}

uint64_t new_handle(uint32_t index)
{
	return (random_id() & ~HANDLE_INDEX_MASK) | index;
}

static uint64_t boot_id(void)
{
	uint64_t hash = HASH_START;

	return hash_add_file(&hash, "/proc/sys/kernel/random/boot_id") ? hash : random_id();
}

static bool hash_add_sysfs(uint64_t *hash, dev_t device, const char *folder, const char *name)
{
	char path[96];

	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/%s/%s", major(device), minor(device),
	         folder, name);
	return hash_add_file(hash, path);
}

static bool stat_fd(int fd, struct statx *file)
{
	return statx(fd, "", AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_BTIME, file) == 0;
}

/* Hashes the path, for file systems such as NFS that give a file no other stable identifier. */
static uint64_t path_id(int fd)
{
	uint64_t path[PATH_MAX / sizeof(uint64_t)] = {0};
	char link[32];

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return readlink(link, (char *)path, sizeof(path)) > 0
	               ? hash_add(HASH_START, path, ARRAY_SIZE(path))
	               : 0;
}

static uint64_t file_id(int fd, const struct statx *file)
{
	const uint64_t device = makedev(file->stx_dev_major, file->stx_dev_minor);
	const bool has_btime = file->stx_mask & STATX_BTIME;
	struct statvfs filesystem = {0};
	uint64_t generation = 0;

	fstatvfs(fd, &filesystem);
	/* Inode numbers are reused, so the generation and the creation time are hashed too. */
	ioctl(fd, FS_IOC_GETVERSION, &generation);
	uint64_t inputs[] = {
		filesystem.f_fsid,
		file->stx_ino,
		generation,
		has_btime ? (uint64_t)file->stx_btime.tv_sec : 0,
		has_btime ? file->stx_btime.tv_nsec : 0,
	};

	/* Ignore an fsid that is just the device number, as on XFS: a remount can change it. */
	if (inputs[0] == device)
		inputs[0] = 0;
	if (inputs[0] == 0 && generation == 0 && !has_btime)
		inputs[0] = path_id(fd);
	return hash_add(HASH_START, inputs, ARRAY_SIZE(inputs));
}

/* Identify a loop device by its backing file and offset, since its device number can change. */
static bool hash_add_backing_file(uint64_t *hash, int device_fd, dev_t device, const char *folder)
{
	char path[PATH_MAX + 1] = "";
	struct loop_info64 loop;
	struct statx file;

	if (ioctl(device_fd, LOOP_GET_STATUS64, &loop) != 0)
		return false;
	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/%s/loop/backing_file", major(device),
	         minor(device), folder);
	const ssize_t length = read_small_file(path, path, sizeof(path));

	if (length <= 1)
		return false;
	path[length - 1] = '\0';
	const int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	/* Verify the inode: in another mount namespace, the path may name a different file. */
	const bool is_found = fd >= 0 && stat_fd(fd, &file) && S_ISREG(file.stx_mode) &&
	                      file.stx_ino == loop.lo_inode &&
	                      makedev(file.stx_dev_major, file.stx_dev_minor) == loop.lo_device;

	if (is_found)
		*hash = hash_add(*hash, (const uint64_t[]){file_id(fd, &file), loop.lo_offset}, 2);
	if (fd >= 0)
		close(fd);
	return is_found;
}

static uint64_t device_id(int fd, dev_t device)
{
	static const char *const names[] = {"wwid", "device/wwid", "dm/uuid", "md/uuid", "serial"};
	uint64_t hash = HASH_START;
	const char *const disk = hash_add_sysfs(&hash, device, ".", "partition") ? ".." : ".";
	uint64_t inputs[] = {device, boot_id(), 0};

	hash_add_sysfs(&hash, device, ".", "start");
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (hash_add_sysfs(&hash, device, disk, names[i]))
			return hash;
	}
	if (hash_add_backing_file(&hash, fd, device, disk))
		return hash;
	/* The device has no stable identifier, so its id is valid only until the next reboot. */
	ioctl(fd, BLKGETDISKSEQ, &inputs[2]);
	return hash_add(hash, inputs, ARRAY_SIZE(inputs));
}

uint64_t store_id_of(int fd)
{
	struct statx file;

	if (!stat_fd(fd, &file))
		return random_id();
	return S_ISBLK(file.stx_mode)
	               ? device_id(fd, makedev(file.stx_rdev_major, file.stx_rdev_minor))
	               : file_id(fd, &file);
}
