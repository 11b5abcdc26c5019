/* Helpers that read /proc and /sys, and parse and format their contents. */
#include "doctor/host.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLANKS " \t"
#define PLAIN  "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-./:@"

const char *host_root;

struct strbuf strfmt(const char *format, ...)
{
	struct strbuf made;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(made.text, sizeof(made.text), format, arguments);
	va_end(arguments);
	return made;
}

struct strbuf shell_quote(const char *word)
{
	struct strbuf inside = {""};

	if (word[strspn(word, PLAIN)] == '\0')
		return strfmt("%s", word);
	for (; *word != '\0'; word++)
		inside = strfmt("%s%c%s", inside.text, *word, *word == '\'' ? "\\''" : "");
	return strfmt("'%s'", inside.text);
}

struct strbuf host_field(const char *path, const char *key)
{
	FILE *const file = fopen(strfmt("%s%s", host_root, path).text, "re");
	struct strbuf line;
	bool found = false;

	if (file == NULL)
		return (struct strbuf){""};
	while (!found && fgets(line.text, sizeof(line.text), file) != NULL)
		found = strncmp(line.text, key, strlen(key)) == 0;
	fclose(file);
	if (!found)
		return (struct strbuf){""};
	const char *const rest = line.text + strlen(key);

	line.text[strcspn(line.text, "\r\n")] = '\0';
	return strfmt("%s", rest + strspn(rest, BLANKS));
}

int64_t host_number(const char *path, int64_t otherwise)
{
	const struct strbuf field = host_line(path);
	char *end;
	const int64_t number = strtoll(field.text, &end, 10);

	return end != field.text ? number : otherwise;
}

bool host_allows(const char *path, int mode)
{
	return access(strfmt("%s%s", host_root, path).text, mode) == 0;
}

static int is_shown(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

struct host_names host_list(const char *path)
{
	struct host_names names;

	names.count = scandir(strfmt("%s%s", host_root, path).text, &names.entries, is_shown,
	                      versionsort);
	return names.count < 0 ? (struct host_names){0} : names;
}

void host_free_names(struct host_names names)
{
	for (int i = 0; i < names.count; i++)
		free(names.entries[i]);
	free(names.entries);
}

uint64_t host_limit(const char *name, bool hard)
{
	const struct strbuf field = host_field("/proc/self/limits", name);
	const char *limit = field.text + (hard ? strcspn(field.text, BLANKS) : 0);

	limit += strspn(limit, BLANKS);
	return isdigit((unsigned char)*limit) ? strtoull(limit, NULL, 10) : HOST_UNLIMITED;
}

bool host_is_capable(unsigned capability, bool host_wide)
{
	const struct strbuf mask = host_field("/proc/self/status", "CapEff:");
	const struct strbuf users = host_line("/proc/self/uid_map");
	/* Only the initial user namespace maps all 2^32 - 1 user IDs. */
	const bool is_outermost = users.text[0] == '\0' || strstr(users.text, "4294967295") != NULL;

	return (is_outermost || !host_wide) &&
	       (strtoull(mask.text, NULL, 16) >> capability & 1) != 0;
}
