/* An entry's life after it is posted. */
#ifndef WEFT_PORTALS_ENTRY_H
#define WEFT_PORTALS_ENTRY_H

#include "engine/portals/portals.h"

/*
 * A flag for entry_post_without_loan(), with contiguous memory that only takes PUTs. The sink is
 * zeroed before a peer writes it, because the peer may report bytes that it has not written.
 */
#define ENTRY_CLEARS_SINK (1U << 31)

/* weft_post() for memory that is the library's own, or whose loan the caller has recorded. */
int entry_post_without_loan(struct weft_worker *worker, const struct weft_entry *given,
                            struct weft_entry_id *id);
void entry_free(struct entry *entry);
/* Defer WEFT_EVENT_UNLINKED. */
void entry_finish(struct entry *entry);
/* Whether it will take no more messages, though some may still be moving. */
bool entry_is_used_up(const struct weft_worker *worker, struct weft_entry_id id);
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

/* Deliver a message's event, which may be the entry's last. */
static ALWAYS_INLINE void entry_emit(struct weft_worker *worker, struct entry *entry,
                                     struct weft_event *event)
{
	if (UNLIKELY(entry->state != ENTRY_POSTED) && list_empty(&entry->matched_rx)) {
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
