/* What the programs' command lines share. A wrong value ends the program with EXIT_USAGE. */
#ifndef APPS_COMMON_CLI_H
#define APPS_COMMON_CLI_H

#include <getopt.h>
#include <stdint.h>
#include <weft/weft.h>

/** What came before "--". */
struct eal_args {
	const char *const *words;
	uint32_t count;
};

/**
 * Answer --help and --version wherever they stand, then move the EAL arguments from the command
 * line to the result.
 */
struct eal_args cli_begin(int *argc, char ***argv, const char *help);

/** The value of the EAL's last option with this name, such as "-l" or "--lcores"; else NULL. */
const char *eal_args_value(struct eal_args args, const char *name);

/** The next option's `val`, CLI_WORD for a word that is no option, or CLI_END. Sets `optarg`. */
int cli_next(int argc, char **argv, const struct option *options);

enum {
	CLI_END = -1,
	CLI_WORD = 1,
	CLI_FIRST_OPTION = 256
};

/** Bytes, with an optional k, m or g that counts in 1024s. */
uint64_t cli_size(const char *option, const char *text, uint64_t max);

/** A whole number, with an optional k, m or g that counts in 1000s. */
uint64_t cli_range(const char *option, const char *text, uint64_t min, uint64_t max);

static inline uint64_t cli_count(const char *option, const char *text, uint64_t max)
{
	return cli_range(option, text, 1, max);
}

/** Nanoseconds, from a number of seconds or one with a unit. */
uint64_t cli_time(const char *option, const char *text);

/** The index of @p text in @p names, which ends with NULL. */
uint32_t cli_choice(const char *what, const char *text, const char *const *names);

struct weft_nid cli_nid(const char *text);

#endif
