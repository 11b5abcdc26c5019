/*
 * Simulated TCP, on a fabric's clock and seed. Linking it replaces pmd/tcp/tcp.h's sockets, for one
 * fabric at a time. Bytes arrive late and in arbitrary pieces, and socket buffers may be tiny.
 * Hosts are identified by the last four bytes of their addresses.
 */
#ifndef WEFT_TESTS_FABRIC_STREAM_H
#define WEFT_TESTS_FABRIC_STREAM_H

#include "tests/fabric/sim.h"

void streams_open(struct sim_fabric *fabric);
/* Call this after every descriptor has been closed. */
void streams_close(void);

/* Deliver the bytes that are due. Call this after sim_advance(). */
void streams_advance(void);
/* Call the handlers of @p reactor's ready sockets, as reactor_sleep() would. */
void streams_serve(const struct reactor *reactor);

/* While a host is held, nothing enters or leaves it, not even a close. */
void streams_hold(uint32_t address, bool held);
/* Reset each of a host's connections with a chance of @p percent. */
void streams_break(uint32_t address, uint32_t percent);
/* Reset all of a host's connections and refuse new ones. Its descriptors must still be closed. */
void streams_kill(uint32_t address);

#endif
