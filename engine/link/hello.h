/* The rules of the connection handshake. They keep no state. */
#ifndef WEFT_LINK_HELLO_H
#define WEFT_LINK_HELLO_H

#include "engine/link/message.h"

#define LINK_MIN_DEPTH 2U
#define LINK_MAX_DEPTH 255U

/* One end of a connection that is being made. */
struct link_end {
	struct weft_process self;
	uint64_t incarnation;
	struct link_terms best; /* the most that it can do */
	uint16_t oldest_version;
	uint32_t max_message;
	uint8_t encoding; /* enum link_encoding */
	bool checksum;
};

uint16_t hello_deepest(const struct link_end *end, uint16_t version);

struct link_hello hello_request(const struct link_end *end, struct link_terms terms,
                                struct weft_nid target, uint64_t target_incarnation);

/* An acceptance repeats the request's terms; a rejection states this end's best. */
struct link_hello hello_answer(const struct link_end *end, const struct link_hello *request,
                               enum link_reject reason);

/* The listener's checks that need no knowledge of the peer. */
enum link_reject hello_check_request(const struct link_end *end, const struct link_hello *request);

bool hello_check_acceptance(const struct link_hello *request, const struct link_hello *answer);

/* Lower @p terms to what a rejection asks for. False if asking again would not help. */
bool hello_renegotiate(const struct link_end *end, const struct link_hello *rejection,
                       struct link_terms *terms);

bool hello_is_from_weft(const struct link_hello *hello);

/* The cause and the fix, for the log. */
const char *hello_explain(enum link_reject reason);

#endif
