/*
 * An assembly: a PUT above 1 MiB while its pieces arrive at an entry with WEFT_ENTRY_ONE_EVENT. It
 * lives on the entry's worker, from the first piece that arrives until the PUT's one event.
 */
#ifndef WEFT_PORTALS_ASSEMBLY_H
#define WEFT_PORTALS_ASSEMBLY_H

#include "engine/portals/rx.h"
#include "engine/send/piece.h"

struct assembly {
	struct thread_msg msg;
	struct list link; /* on portals.assembling */
	struct entry *entry;
	struct weft_event event; /* its lengths are the sums over the pieces so far */
	struct put_key key;
	uint32_t offset;           /* of piece zero, as the sender gave it */
	uint16_t missing;          /* pieces that have not been received in full */
	uint16_t moving;           /* pieces whose transfers are in progress */
	struct rx *unacknowledged; /* the last piece, once it has been received */
	struct timer timer;
	uint64_t seen[MAX_PIECES / 64]; /* a bit for each piece that has arrived */
};

#define PUT_HAS_FAILED "the PUT above 1 MiB that it is a piece of has failed"

/* Whether @p entry would put the message into an assembly. */
static inline bool entry_assembles(const struct entry *entry, const struct lnet_header *header)
{
	return UNLIKELY(entry->flags & WEFT_ENTRY_ONE_EVENT) && is_piece_of_put(header);
}

/* Whether an earlier piece of the same PUT must have been received, by some entry. */
static inline bool piece_is_never_first(const struct lnet_header *header)
{
	return handle_is_of_piece(header->handle) && piece_number(header->handle) >= PIECES_AT_ONCE;
}

/* The assembly on @p worker that the piece belongs to, or NULL. */
struct assembly *assembly_find(struct weft_worker *worker, const struct rx *piece);

/* Whether the piece belongs to a PUT whose assembly on @p worker has recently failed. */
bool assembly_has_failed(struct weft_worker *worker, const struct rx *piece);

/*
 * Start the assembly of a piece that has matched @p entry, and count the PUT against the entry.
 * @p flags are those of the piece's event. Returns NULL, or why the piece must be dropped.
 */
const char *assembly_start(struct entry *entry, const struct rx *piece, uint32_t flags);

/* Add a piece, and set @p claim to its range. Returns NULL, or why the piece must be dropped. */
const char *assembly_add(struct assembly *assembly, struct rx *piece, struct claim *claim);

/* The transfer of an added piece has ended. This releases the piece, and may deliver one event. */
void assembly_piece_done(struct rx *piece);

/* Make each of the entry's assemblies end with @p status, once its transfers have ended. */
void assemblies_fail(struct entry *entry, int status);

#endif
