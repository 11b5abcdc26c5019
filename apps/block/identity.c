#include "block/identity.h"

#include "common/text.h"

#include <fcntl.h>
#include <linux/fs.h>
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

/* Returns false if the file is missing or blank. */
static bool mix_file(uint64_t *hash, const char *path)
{
	const int fd = open(path, O_RDONLY | O_CLOEXEC);
	uint64_t text[32] = {0};

	if (fd < 0)
		return false;
	const ssize_t length = read(fd, text, sizeof(text));

	close(fd);
	if (length <= 1)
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

uint64_t identity_of_boot(void)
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

static uint64_t identity_of_device(int fd, dev_t device)
{
	static const char *const names[] = {"wwid", "device/wwid", "dm/uuid", "md/uuid", "serial"};
	uint64_t hash = HASH_START;
	const bool is_partition = mix_attribute(&hash, device, ".", "partition");
	uint64_t facts[] = {device, identity_of_boot(), 0};

	mix_attribute(&hash, device, ".", "start");
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (mix_attribute(&hash, device, is_partition ? ".." : ".", names[i]))
			return hash;
	}
	/* Its number may mean another disk after a restart, or once a loop device is reused. */
	ioctl(fd, BLKGETDISKSEQ, &facts[2]);
	return mix(hash, facts, ARRAY_SIZE(facts));
}

uint64_t identity_of_store(int fd)
{
	struct statx file;
	struct statvfs filesystem = {0};
	uint64_t generation = 0;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_BTIME, &file) != 0)
		return identity_random();
	if (S_ISBLK(file.stx_mode))
		return identity_of_device(fd, makedev(file.stx_rdev_major, file.stx_rdev_minor));
	fstatvfs(fd, &filesystem);
	/* Inode numbers are reused; the generation and the time of birth tell the files apart. */
	ioctl(fd, FS_IOC_GETVERSION, &generation);
	const bool has_birth = file.stx_mask & STATX_BTIME;
	const uint64_t facts[] = {
		filesystem.f_fsid != 0 ? filesystem.f_fsid
				       : makedev(file.stx_dev_major, file.stx_dev_minor),
		file.stx_ino,
		generation,
		has_birth ? (uint64_t)file.stx_btime.tv_sec : 0,
		has_birth ? file.stx_btime.tv_nsec : 0,
	};

	return mix(HASH_START, facts, ARRAY_SIZE(facts));
}
