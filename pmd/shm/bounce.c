/*
 * Per-connection bounce regions. An RPC-over-RDMA server must READ a call's arguments. If it may
 * not map the client's buffer pool, the client exposes copies in a region that only this connection
 * shares. The region is a ring: a copy's space is reused once its key and all older keys are
 * revoked.
 */
#include <errno.h>
#include <stdlib.h>

#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

int shm_bounce_make(struct shm_conn *conn)
{
	const struct memfd_spec spec = {.name = "weft-bounce",
	                                .length = SHM_BOUNCE_BYTES,
	                                .node = ANY_NODE,
	                                .hugepages = WEFT_HUGEPAGES_NEVER};

	conn->bounce = calloc(1, sizeof(*conn->bounce));
	return conn->bounce ? memfd_make(&spec, &conn->bounce->file, NULL) : -ENOMEM;
}

void shm_bounce_free(struct shm_conn *conn)
{
	if (conn->bounce)
		memfd_free(&conn->bounce->file);
	free(conn->bounce);
	conn->bounce = NULL;
}

static void drop_revoked(struct shm_bounce *bounce, const struct key_table *keys)
{
	while (bounce->oldest != bounce->next &&
	       !key_find(keys, bounce->copies[bounce->oldest % SHM_KEYS].key))
		bounce->oldest++;
	/* Restart an empty ring at offset 0, which is probably still cached. */
	if (bounce->oldest == bounce->next)
		bounce->end = 0;
}

int shm_bounce_expose(struct shm_conn *conn, const struct span *span, struct qp_window *window)
{
	struct shm_bounce *bounce = conn->bounce;
	uint32_t start;
	uint32_t left;
	uint32_t from;

	drop_revoked(bounce, &conn->keys);
	left = SHM_BOUNCE_BYTES - bounce->end % SHM_BOUNCE_BYTES;
	start = span->length <= left ? bounce->end : bounce->end + left;
	from = bounce->oldest == bounce->next ? start
	                                      : bounce->copies[bounce->oldest % SHM_KEYS].start;
	if (start + span->length - from > SHM_BOUNCE_BYTES ||
	    bounce->next - bounce->oldest == SHM_KEYS ||
	    !key_grant(&conn->keys, span, KEY_READ, &window->key))
		return -ENOBUFS;
	bounce->copies[bounce->next++ % SHM_KEYS] =
		(struct shm_bounce_copy){.key = window->key, .start = start};
	bounce->end = start + ROUND_UP(span->length, CACHE_LINE);
	window->key |= (uint64_t)SHM_BOUNCE_SLOT << SHM_KEY_REGION_SHIFT;
	window->addr = start % SHM_BOUNCE_BYTES;
	span_read(bounce->file.mapping.base + window->addr, span);
	return 0;
}
