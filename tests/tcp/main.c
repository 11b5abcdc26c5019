#include <stdio.h>

#include "groups.h"
#include "loopback.h"

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		int (*run)(void);
	} groups[] = {{"backlog", test_backlog},
	              {"bad-input", test_bad_input},
	              {"captured", test_captured},
	              {"frames", test_frames},
	              {"handshake", test_handshake}};

	use_low_ports(false);
	if (argc > 2)
		cmocka_set_test_filter(argv[2]);
	for (size_t i = 0; argc > 1 && i < COUNT_OF(groups); i++)
		if (strcmp(argv[1], groups[i].name) == 0)
			return groups[i].run();
	(void)fprintf(stderr, "usage: %s GROUP [CASE]\n", argv[0]);
	return 2;
}
