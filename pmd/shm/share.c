/*
 * Shares regions with peers and maps theirs, on the control thread. A region's memfd is sent to a
 * peer when a transfer to that peer first has its source there.
 */
#include <errno.h>
#include <stdlib.h>

#include "pmd/shm/control.h"

static void announce(struct shm_conn *conn, uint32_t slot)
{
	const uint32_t generation = conn->shares_asked[slot];
	const int fd = conn->bounce ? memfd_dup(conn->bounce->file.fd)
	                            : region_dup_fd(conn->device->config.regions, slot, generation);
	struct shm_cm_msg cm_msg = {.packet = {.type = SHM_REGION,
	                                       .region_slot = slot,
	                                       .region_generation = generation},
	                            .fds = {fd},
	                            .fd_count = 1};
	const int status = fd < 0 ? fd : shm_send(conn->cm.fd, &cm_msg);

	shm_cm_msg_close(&cm_msg);
	if (status == 0)
		conn->cm.announced[slot] = generation;
	else if (status != -ENOENT && status != -EPIPE && status != -ECONNRESET)
		REACTOR_LOG(
			conn->device->config.control, WEFT_LOG_NOTICE,
			"shm: cannot share a region with a peer, so its data is copied twice: %s",
			strerror(-status));
}

void shm_on_share(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, share_msg);

	(void)here;
	conn->share_msg_sent = false;
	for (uint32_t word = 0; word < ARRAY_SIZE(conn->shares_wanted); word++)
		for (uint64_t bits = atomic_exchange(&conn->shares_wanted[word], 0);
		     bits && conn->cm.state == CM_OPEN; bits &= bits - 1)
			announce(conn, word * 64 + (uint32_t)__builtin_ctzll(bits));
}

static void retire_released(struct shm_conn *conn)
{
	for (uint32_t slot = 0; slot < REGION_SLOTS; slot++) {
		uint32_t *announced = &conn->cm.announced[slot];

		if (*announced &&
		    *announced != region_generation(conn->device->config.regions, slot)) {
			struct shm_cm_msg cm_msg = {
				.packet = {.type = SHM_RETIRE, .region_slot = slot}};

			/* If this fails, the peer keeps its mapping until the next try. */
			if (shm_send(conn->cm.fd, &cm_msg) == 0)
				*announced = 0;
		}
	}
}

void shm_regions_changed(struct qp_device *device)
{
	list_for_each (link, &device_of(device)->conns)
		if (conn_of_link(link)->cm.state == CM_OPEN && !conn_of_link(link)->bounce)
			retire_released(conn_of_link(link));
}

static void free_peer_region(struct shm_peer_region *region)
{
	if (region)
		mapping_free(&region->mapping);
	free(region);
}

static void unmap_retired(struct thread_msg *msg, struct reactor *here)
{
	struct shm_peer_region *region = CONTAINER_OF(msg, struct shm_peer_region, msg);

	(void)here;
	region->conn->cm.retiring--;
	free_peer_region(region);
}

/* Once the worker handles this message it has stopped using the old mapping, which may now go. */
static void sync_with_worker(struct thread_msg *msg, struct reactor *here)
{
	const struct shm_peer_region *region = CONTAINER_OF(msg, struct shm_peer_region, msg);

	reactor_send(here, region->conn->device->config.control->index, msg, unmap_retired);
}

static void replace_peer_region(struct shm_conn *conn, uint32_t slot,
                                struct shm_peer_region *region, uint32_t generation)
{
	struct shm_mailbox *mailbox = (void *)conn->cm.mailbox.base;
	struct shm_peer_region *old = atomic_exchange(&conn->peer_regions[slot], region);

	(conn->cm.is_initiator ? &mailbox->initiator : &mailbox->listener)->mapped[slot] =
		generation;
	if (old) {
		conn->cm.retiring++;
		shm_msg_worker(conn, &old->msg, sync_with_worker);
	}
}

int shm_handle_region(struct shm_conn *conn, const struct shm_cm_msg *cm_msg)
{
	const struct shm_packet *packet = &cm_msg->packet;
	struct shm_peer_region *region;
	int status;

	if (packet->region_slot >= REGION_SLOTS)
		return -EPROTO;
	if (packet->type == SHM_RETIRE) {
		replace_peer_region(conn, packet->region_slot, NULL, 0);
		return 0;
	}
	if (packet->type != SHM_REGION || cm_msg->fd_count != 1)
		return -EPROTO;
	/* Not mapping a region is safe: the peer keeps sending through the data ring. */
	region = conn->cm.retiring < REGION_SLOTS ? calloc(1, sizeof(*region)) : NULL;
	if (!region)
		return 0;
	region->conn = conn;
	status = memfd_map_readable(cm_msg->fds[0], &region->mapping);
	if (status)
		free(region);
	else
		replace_peer_region(conn, packet->region_slot, region, packet->region_generation);
	return status == -EPROTO ? status : 0;
}

void shm_unmap_peer_regions(struct shm_conn *conn)
{
	for (uint32_t slot = 0; slot < REGION_SLOTS; slot++)
		free_peer_region(atomic_exchange(&conn->peer_regions[slot], NULL));
}
