#include "engine/eal/descriptors.h"

#include <fcntl.h>
#include <stdlib.h>

static int number_of(const struct dirent *entry)
{
	return (int)strtol(entry->d_name, NULL, 10);
}

static int is_inheritable(const struct dirent *entry)
{
	return entry->d_name[0] != '.' && fcntl(number_of(entry), F_GETFD) == 0;
}

struct descriptor_list descriptors_inheritable(void)
{
	struct descriptor_list list = {0};

	list.count = scandir("/proc/self/fd", &list.entries, is_inheritable, versionsort);
	return list;
}

static void free_list(struct descriptor_list list)
{
	for (int i = 0; i < list.count; i++)
		free(list.entries[i]);
	free(list.entries);
}

void descriptors_close_new_on_exec(struct descriptor_list before)
{
	const struct descriptor_list after = descriptors_inheritable();
	int old = 0;

	for (int i = 0; i < after.count && before.count >= 0; i++) {
		const int fd = number_of(after.entries[i]);

		while (old < before.count && number_of(before.entries[old]) < fd)
			old++;
		if (old == before.count || number_of(before.entries[old]) != fd)
			(void)fcntl(fd, F_SETFD, FD_CLOEXEC);
	}
	free_list(after);
	free_list(before);
}
