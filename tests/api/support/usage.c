/* Parses /proc for the leak checks in usage.h. */
#include "usage.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#include "rig.h"

static struct shared_mapping parse_mapping(char *line)
{
	struct shared_mapping mapping = {.holds_data = strstr(line, "weft-pool") ||
	                                               strstr(line, "weft-region")};
	const uintptr_t start = strtoull(line, &line, 16);

	mapping.base = (uint8_t *)start;
	mapping.length = strtoull(line + 1, &line, 16) - start;
	mapping.writable = line[2] == 'w';
	return mapping;
}

uint32_t shared_mappings(struct shared_mapping mappings[MAX_SHARED_MAPPINGS])
{
	FILE *maps = fopen("/proc/self/maps", "re");
	uint32_t count = 0;
	char line[512];

	while (fgets(line, sizeof(line), maps))
		if (strstr(line, "/memfd:weft") && count < MAX_SHARED_MAPPINGS)
			mappings[count++] = parse_mapping(line);
	(void)fclose(maps);
	return count;
}

uint64_t shared_bytes(void)
{
	struct shared_mapping mappings[MAX_SHARED_MAPPINGS];
	uint64_t bytes = 0;

	for (uint32_t i = shared_mappings(mappings); i-- > 0;)
		bytes += mappings[i].length;
	return bytes;
}

uint32_t count_mappings(pid_t pid, const char *text, const char *unless)
{
	uint32_t count = 0;
	char line[512];
	FILE *maps;

	(void)snprintf(line, sizeof(line), "/proc/%d/maps", pid);
	maps = fopen(line, "re");
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, text) && !(unless && strstr(line, unless));
	(void)fclose(maps);
	return count;
}

uint32_t count_files(const char *path)
{
	DIR *folder = opendir(path);
	uint32_t count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count - 2;
}

uint32_t open_descriptors(void)
{
	return count_files("/proc/self/fd");
}

uint32_t running_threads(void)
{
	return count_files("/proc/self/task");
}

uint32_t inheritable_descriptors(void)
{
	uint32_t count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) == 0;
	return count;
}
