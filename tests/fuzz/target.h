/* A block target on a simulated node, with a writable export "a" and a read-only one "b". */
#ifndef WEFT_TESTS_FUZZ_TARGET_H
#define WEFT_TESTS_FUZZ_TARGET_H

#include "block/protocol.h"
#include "tests/fuzz/fuzz.h"

#define TARGET       1U
#define CLIENT       2U
#define EXPORT_BYTES ((1U << 20) + 70001)

/* Open a world with the target's node and a client node. */
void target_open(void);
/* Drain the target and close the world. */
void target_close(void);
/* Read an offset from the input. Most are inside the export or near its end. */
uint64_t target_draw_offset(void);

#endif
