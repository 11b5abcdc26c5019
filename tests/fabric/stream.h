/*
 * Simulated TCP, on a fabric's clock and seed. A program that links it has these streams behind
 * pmd/tcp/tcp.h, for one fabric at a time. Bytes cross late and in any portions, and socket buffers
 * may be tiny. Hosts are told apart by their IPv4 addresses.
 */
#ifndef WEFT_TESTS_FABRIC_STREAM_H
#define WEFT_TESTS_FABRIC_STREAM_H

#include "tests/fabric/sim.h"

void streams_open(struct sim_fabric *fabric);
/* After every descriptor has been closed. */
void streams_close(void);

/* Call after sim_advance(). */
void streams_advance(void);
/* Call the ready watches of this reactor, as its sleep would. */
void streams_serve(const struct reactor *reactor);

/* While it is held, nothing enters or leaves, not even word of a close. */
void streams_hold(uint32_t address, bool held);
/* Reset each of its connections with this chance. */
void streams_break(uint32_t address, uint32_t percent);
/* Reset them all, and refuse callers. Its descriptors still have to be closed. */
void streams_kill(uint32_t address);

#endif
