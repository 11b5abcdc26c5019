/*
 * Rules that drop or delay arriving messages, or close their connection. While a worker has any,
 * its short ways decline everything, so they need not look for rules themselves.
 */
#ifndef WEFT_CORE_FAULT_H
#define WEFT_CORE_FAULT_H

#include <stdatomic.h>

#include "engine/core/topology.h"

struct arrival;
struct conn;

enum fault_action {
	FAULT_DROP,
	FAULT_DELAY,
	FAULT_DISCONNECT,
};

#define FAULT_ANY UINT32_MAX

struct fault_rule {
	enum fault_action action;
	struct weft_nid source;      /* zero: any */
	struct weft_nid destination; /* the interface that it comes in by; zero: any */
	uint32_t portal;             /* or FAULT_ANY */
	uint32_t type;               /* enum lnet_type, or FAULT_ANY */
	uint32_t rate;               /* it hits one in so many */
	uint32_t most;               /* hits; zero: no limit */
	uint32_t delay_ms;
};

struct fault {
	struct fault_rule rule;
	uint32_t id;
	_Atomic uint64_t matched;
};

/* On the control thread. Each begins a change. */
/* Returns the rule's id, which is above zero. */
int fault_add(struct weft_engine *engine, const struct fault_rule *rule, struct weft_error *error);
/* @p id may be FAULT_ANY. */
int fault_delete(struct weft_engine *engine, uint32_t id, struct weft_error *error);

uint64_t fault_hits(const struct fault *fault);

/* On a worker. */
void faults_follow(struct weft_worker *worker);
/* Whether a rule has taken the message. */
bool faults_take(struct arrival *arrival);
/* End the delay of its messages. */
void faults_release(const struct conn *conn);

#endif
