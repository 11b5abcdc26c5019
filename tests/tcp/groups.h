/* The tests against the mock peer share one program. Each group gives its number of failures. */
#ifndef WEFT_TESTS_TCP_GROUPS_H
#define WEFT_TESTS_TCP_GROUPS_H

#include "mock.h"

int test_backlog(void);
int test_bad_input(void);
int test_captured(void);
int test_frames(void);
int test_handshake(void);

#endif
