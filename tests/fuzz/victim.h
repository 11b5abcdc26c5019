/* An LNet node and router with entries and operations, and what a peer might say to it on any link.
 */
#ifndef WEFT_TESTS_FUZZ_VICTIM_H
#define WEFT_TESTS_FUZZ_VICTIM_H

#include "engine/link/wire/lnet.h"
#include "tests/fuzz/fuzz.h"

#define PEER         2U /* the number of the NID that the input speaks from */
#define MOST_PAYLOAD 20000U

extern struct node *victim;

/* After stage_open(). */
void victim_open(void);
/* Post an entry, start an operation toward the peer, or end one of them. */
void victim_act(void);
/* Once the peer has gone: all its work ends, nothing is left, and a bystander is served. */
void victim_recover(void);

/* Note a PUT or a GET of the victim's, for an answer. */
void peer_heard(const struct lnet_header *header);
/* @p payload has room for MOST_PAYLOAD, which the header's length stays within. */
struct lnet_header peer_draw_message(uint8_t *payload);

#endif
