/* Fault injection: rules that drop or delay received messages, or close their connection. */
#ifndef WEFT_PORTALS_FAULT_H
#define WEFT_PORTALS_FAULT_H

#include "engine/portals/rx.h"

enum fault_action {
	FAULT_DROP,
	FAULT_DELAY,
	FAULT_DISCONNECT,
};

#define FAULT_ANY UINT32_MAX

struct fault_rule {
	enum fault_action action;
	struct weft_nid source; /* zero matches any sender */
	struct weft_nid
		destination; /* the local NI that the message arrives on; zero matches any */
	uint32_t portal;     /* or FAULT_ANY */
	uint32_t type;       /* enum lnet_type, or FAULT_ANY */
	uint32_t rate;       /* the rule acts on one in this many matching messages */
	uint32_t most;       /* the rule acts at most this often; zero means no limit */
	uint32_t delay_ms;
};

struct fault {
	struct fault_rule rule;
	uint32_t id;
	_Atomic uint64_t matched;
};

/* How many messages the rule has acted on. */
uint64_t fault_hits(const struct fault *fault);
/* The worker has adopted a new topology, whose rules may differ. */
void faults_follow(struct weft_worker *worker);
/* Apply the rules to a received message. Returns true if one has dropped or delayed it. */
bool faults_take(struct rx *rx);
/* Dispatch the delayed messages of @p conn now. */
void faults_release(const struct conn *conn);

#endif
