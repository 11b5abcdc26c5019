/* The life of an entry: posting it, its events, and unlinking it. */
#ifndef WEFT_PORTALS_ENTRY_H
#define WEFT_PORTALS_ENTRY_H

#include "engine/portals/portals.h"

/*
 * A flag for entry_post_untracked(), for a service's contiguous wildcard entries that take one PUT
 * from any peer. The sink is zeroed before a peer writes there, because a peer may report bytes
 * that it has not written. A peer may also never write, so the worker gets SIGNAL_SERVICES when
 * such a PUT takes the portal's last entry.
 */
#define ENTRY_TAKES_REQUEST (1U << 31)

/* Like weft_post(), for memory that is the library's own or is already recorded as lent. */
int entry_post_untracked(struct weft_worker *worker, const struct weft_entry *given,
                         struct weft_entry_id *id);
void entry_free(struct entry *entry);
/* Queue the entry's WEFT_EVENT_UNLINKED, after which the entry is freed. */
void entry_finish(struct entry *entry);
/*
 * Stop matching an entry with WEFT_ENTRY_AUTO_UNLINK whose final event is still to come, and let
 * its transfers finish. Returns true if it had none: then it has ended, and gives no final event.
 */
bool entry_close(struct weft_worker *worker, struct weft_entry_id id);
void entries_unlink_all(struct weft_worker *worker);

static ALWAYS_INLINE struct weft_event entry_event(const struct entry *entry,
                                                   const struct lnet_header *header,
                                                   const struct weft_process *source,
                                                   uint32_t flags, struct claim claim)
{
	return (struct weft_event){.type = header->type == LNET_PUT ? WEFT_EVENT_PUT_RECEIVED
	                                                            : WEFT_EVENT_GET_SERVED,
	                           .cookie = entry->cookie,
	                           .peer = *source,
	                           .match_bits = header->match_bits,
	                           .user_data = header->user_data,
	                           .portal = header->portal,
	                           .offset = claim.offset,
	                           .length = claim.length,
	                           .requested = header->length,
	                           .status = 0,
	                           .flags = flags,
	                           .delivery = 0};
}

/* Whether the events of all messages that have matched the entry are delivered. */
static inline bool entry_is_idle(const struct entry *entry)
{
	return list_empty(&entry->matched_rx) && !entry->assemblies;
}

/* Deliver a message's event. If it is the entry's last, also end the entry. */
static ALWAYS_INLINE void entry_emit(struct weft_worker *worker, struct entry *entry,
                                     struct weft_event *event)
{
	if (UNLIKELY(entry->state != ENTRY_POSTED) && entry_is_idle(entry)) {
		if (entry->state == ENTRY_UNLINKED) {
			entry_finish(entry);
		} else if (entry->flags & WEFT_ENTRY_AUTO_UNLINK) {
			event->flags |= WEFT_EVENT_FINAL;
			entry_free(entry);
		}
	}
	worker_emit(worker, event);
}

#endif
