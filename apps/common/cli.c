#include "common/cli.h"

#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define MAX_TIME_NS (365 * 86400e9)

struct unit {
	const char *suffix;
	uint64_t factor;
};

static void answer_questions(int argc, char *const *argv, const char *help)
{
	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
			fputs(help, stdout);
		else if (strcmp(argv[i], "--version") == 0)
			printf("%s %s\n", program_invocation_short_name, weft_version());
		else
			continue;
		exit(finish_output(EXIT_SUCCESS));
	}
}

/* Else a socket or shared memory would take the number, and get what is printed. */
static void occupy_closed_streams(void)
{
	int fd;

	do
		fd = open("/dev/null", O_RDONLY);
	while (fd >= 0 && fd <= STDERR_FILENO);
	if (fd >= 0)
		close(fd);
}

struct eal_args cli_begin(int *argc, char ***argv, const char *help)
{
	char **const words = *argv;

	occupy_closed_streams();
	answer_questions(*argc, words, help);
	for (int i = 1; i < *argc; i++) {
		if (strcmp(words[i], "--") != 0)
			continue;
		/* getopt skips the "--" as it would the program's name. */
		*argc -= i;
		*argv += i;
		return (struct eal_args){(const char *const *)&words[1], (uint32_t)i - 1};
	}
	return (struct eal_args){0};
}

const char *eal_args_value(struct eal_args args, const char *name)
{
	const size_t length = strlen(name);
	const bool is_long = name[1] == '-';
	const char *value = NULL;

	for (uint32_t i = 0; i < args.count; i++) {
		if (strncmp(args.words[i], name, length) != 0)
			continue;
		const char *const rest = args.words[i] + length;

		if (*rest == '\0' && i + 1 < args.count)
			value = args.words[++i];
		else if (!is_long)
			value = rest;
		else if (*rest == '=')
			value = rest + 1;
	}
	return value;
}

int cli_next(int argc, char **argv, const struct option *options)
{
	const char *const word = optind < argc ? argv[optind] : "";
	int index = -1;
	const int option = getopt_long(argc, argv, "-:", options, &index);
	/* getopt takes any prefix, whose meaning would change with the next option added. */
	const bool cut_short =
		index >= 0 && strcspn(word, "=") != strlen("--") + strlen(options[index].name);

	if (option == ':')
		usage_error("%s needs a value; see --help", word);
	if (option == '?' && optopt >= CLI_FIRST_OPTION)
		usage_error("'%s' takes no value; leave out the '=' and what follows", word);
	if (option == '?' || cut_short)
		usage_error(
			"unknown option '%s'; see --help (EAL arguments come first and end at --)",
			word);
	if (option == CLI_END && optind < argc)
		usage_error("'%s' follows a second --; only the EAL arguments end with one",
		            argv[optind]);
	return option;
}

/* Zero if no unit is called so. The list ends with a NULL suffix. */
static uint64_t unit_factor(const struct unit *units, const char *suffix)
{
	while (units->suffix != NULL && strcasecmp(units->suffix, suffix) != 0)
		units++;
	return units->factor;
}

static bool parse_scaled(const char *text, const struct unit *units, uint64_t *value)
{
	char *suffix;

	if (!isdigit((unsigned char)text[0]))
		return false;
	errno = 0;
	const uint64_t number = strtoull(text, &suffix, 10);
	const uint64_t factor = unit_factor(units, suffix);

	return errno == 0 && factor != 0 && !__builtin_mul_overflow(number, factor, value);
}

uint64_t cli_size(const char *option, const char *text, uint64_t max)
{
	static const struct unit units[] = {
		{"", 1},           {"b", 1},          {"k", 1U << 10},
		{"kib", 1U << 10}, {"m", 1U << 20},   {"g", 1U << 30},
		{"mib", 1U << 20}, {"gib", 1U << 30}, {NULL, 0},
	};
	char limit[QUANTITY_TEXT];
	uint64_t bytes;

	if (!parse_scaled(text, units, &bytes) || bytes > max)
		usage_error("%s '%s' is not a size from 0 to %s; write it like 512, 4k or 1m",
		            option, text, format_size(max, limit));
	return bytes;
}

uint64_t cli_range(const char *option, const char *text, uint64_t min, uint64_t max)
{
	static const struct unit units[] = {
		{"", 1}, {"k", 1000}, {"m", 1000000}, {"g", 1000000000}, {NULL, 0},
	};
	uint64_t count;

	if (!parse_scaled(text, units, &count) || count < min || count > max)
		usage_error("%s '%s' is out of range; give a whole number from %" PRIu64
		            " to %" PRIu64,
		            option, text, min, max);
	return count;
}

uint64_t cli_time(const char *option, const char *text)
{
	static const struct unit units[] = {
		{"", 1000000000},   {"us", 1000},         {"ms", 1000000}, {"s", 1000000000},
		{"m", 60000000000}, {"h", 3600000000000}, {NULL, 0},
	};
	char *suffix;
	const double number = strtod(text, &suffix);
	const double ns = number * (double)unit_factor(units, suffix);

	if (!(ns >= 1 && ns <= MAX_TIME_NS))
		usage_error(
			"%s '%s' is not a time above zero and within a year; write it like 2, 0.5, 200ms or 1m",
			option, text);
	return (uint64_t)ns;
}

uint32_t cli_choice(const char *what, const char *text, const char *const *names)
{
	char list[128] = "";

	for (uint32_t i = 0; names[i] != NULL; i++) {
		const size_t used = strlen(list);
		const char *const separator = names[i + 1] == NULL ? " or " : ", ";

		if (strcmp(text, names[i]) == 0)
			return i;
		snprintf(list + used, sizeof(list) - used, "%s%s", i == 0 ? "" : separator,
		         names[i]);
	}
	usage_error("%s cannot be '%s'; use %s", what, text, list);
}

struct weft_nid cli_nid(const char *text)
{
	struct weft_error error;
	struct weft_nid nid;

	if (weft_nid_parse(text, &nid, &error) < 0)
		usage_error("%s", error.text);
	return nid;
}
