/*
 * The node under test in the link fuzzers, a router with entries and operations, and a generator of
 * the LNet messages that its fuzzed peer sends.
 */
#ifndef WEFT_TESTS_FUZZ_VICTIM_H
#define WEFT_TESTS_FUZZ_VICTIM_H

#include "engine/link/wire/lnet.h"
#include "tests/fuzz/fuzz.h"

#define PEER         2U /* the node number of the fuzzed peer */
#define MOST_PAYLOAD 20000U

extern struct node *victim;

/* Start the victim and a well-behaved second node. Call fuzz_open_world() first. */
void victim_open(void);
/* As the input directs, post an entry, start an operation to the peer, or end one of those. */
void victim_act(void);
/*
 * After the peer has disconnected, check that the victim's work ends, nothing leaks, and it answers
 * a ping.
 */
void victim_recover(void);

/* Record a PUT or GET from the victim, so that peer_draw_message() can answer it. */
void peer_heard(const struct lnet_header *header);
/* Build an LNet message from the input. @p payload must have room for MOST_PAYLOAD bytes. */
struct lnet_header peer_draw_message(uint8_t *payload);

#endif
