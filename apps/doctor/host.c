#include "doctor/host.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLANKS " \t"
#define PLAIN  "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-./:@"

struct phrase phrase(const char *format, ...)
{
	struct phrase made;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(made.text, sizeof(made.text), format, arguments);
	va_end(arguments);
	return made;
}

struct phrase quoted(const char *word)
{
	struct phrase inside = {""};

	if (word[strspn(word, PLAIN)] == '\0')
		return phrase("%s", word);
	for (; *word != '\0'; word++)
		inside = phrase("%s%c%s", inside.text, *word, *word == '\'' ? "\\''" : "");
	return phrase("'%s'", inside.text);
}

struct phrase host_field(struct host host, const char *path, const char *key)
{
	FILE *const file = fopen(phrase("%s%s", host.root, path).text, "re");
	struct phrase line;
	bool found = false;

	if (file == NULL)
		return (struct phrase){""};
	while (!found && fgets(line.text, sizeof(line.text), file) != NULL)
		found = strncmp(line.text, key, strlen(key)) == 0;
	fclose(file);
	if (!found)
		return (struct phrase){""};
	const char *const rest = line.text + strlen(key);

	line.text[strcspn(line.text, "\r\n")] = '\0';
	return phrase("%s", rest + strspn(rest, BLANKS));
}

int64_t host_number(struct host host, const char *path, const char *key, int64_t otherwise)
{
	const struct phrase field = host_field(host, path, key);
	char *end;
	const int64_t number = strtoll(field.text, &end, 10);

	return end != field.text ? number : otherwise;
}

bool host_allows(struct host host, const char *path, int mode)
{
	return access(phrase("%s%s", host.root, path).text, mode) == 0;
}

static int is_shown(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

struct host_names host_list(struct host host, const char *path)
{
	struct host_names names;

	names.count = scandir(phrase("%s%s", host.root, path).text, &names.entries, is_shown,
	                      versionsort);
	return names.count < 0 ? (struct host_names){0} : names;
}

void host_free_names(struct host_names names)
{
	for (int i = 0; i < names.count; i++)
		free(names.entries[i]);
	free(names.entries);
}

uint64_t host_limit(struct host host, const char *name, bool hard)
{
	const struct phrase field = host_field(host, "/proc/self/limits", name);
	const char *limit = field.text + (hard ? strcspn(field.text, BLANKS) : 0);

	limit += strspn(limit, BLANKS);
	return isdigit((unsigned char)*limit) ? strtoull(limit, NULL, 10) : HOST_UNLIMITED;
}

bool host_is_capable(struct host host, unsigned capability, bool host_wide)
{
	const struct phrase mask = host_field(host, "/proc/self/status", "CapEff:");
	const struct phrase users = host_line(host, "/proc/self/uid_map");
	/* The first user namespace maps every id. */
	const bool is_outermost = users.text[0] == '\0' || strstr(users.text, "4294967295") != NULL;

	return (is_outermost || !host_wide) &&
	       (strtoull(mask.text, NULL, 16) >> capability & 1) != 0;
}

cpu_set_t cores_parse(const char *list)
{
	cpu_set_t cores = {0};
	char *end;

	do {
		const unsigned long first = strtoul(list, &end, 10);
		const bool has_number = end != list;
		const unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;

		if (!has_number || first > last || last >= CPU_SETSIZE)
			return (cpu_set_t){0};
		for (unsigned long core = first; core <= last; core++)
			CPU_SET(core, &cores);
		end += strspn(end, BLANKS);
		list = end + 1;
	} while (*end == ',');
	return *end == '\0' ? cores : (cpu_set_t){0};
}

struct phrase cores_format(const cpu_set_t *cores)
{
	struct phrase list = {""};

	for (size_t core = 0; core < CPU_SETSIZE; core++) {
		const size_t first = core;

		if (!CPU_ISSET(core, cores))
			continue;
		while (CPU_ISSET(core + 1, cores))
			core++;
		list = phrase("%s%s%zu%s%.0zu", list.text, list.text[0] != '\0' ? "," : "", first,
		              core > first ? "-" : "", core > first ? core : 0);
	}
	return list;
}
