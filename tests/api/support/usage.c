#include "usage.h"

#include <dirent.h>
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
	mapping.inode = strtoull(strchr(strchr(line, ':'), ' '), NULL, 10);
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

uint64_t read_figure(const char *path, const char *label, int base)
{
	FILE *file = fopen(path, "re");
	uint64_t figure = 0;
	char line[256];

	assert_non_null(file);
	while (fgets(line, sizeof(line), file))
		if (strncmp(line, label, strlen(label)) == 0)
			figure = strtoull(line + strlen(label), NULL, base);
	(void)fclose(file);
	return figure;
}

uint64_t free_hugepages(void)
{
	return read_figure("/proc/meminfo", "HugePages_Free:", 10) -
	       read_figure("/proc/meminfo", "HugePages_Rsvd:", 10);
}
