/* A region is shown to a peer when it is first the source of a transfer to that peer. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "pmd/shm/control.h"

/* A new descriptor of the region's file, or a negative errno. */
static int open_region(const struct shm_conn *conn, uint32_t slot, uint32_t generation)
{
	return conn->bounce ? memfd_dup(conn->bounce->file.fd)
	                    : region_dup_fd(conn->device->config.regions, slot, generation);
}

static void announce(struct shm_conn *conn, uint32_t slot)
{
	const uint32_t generation = conn->shares_asked[slot];
	struct shm_parcel parcel = {.packet = {.type = SHM_REGION,
	                                       .region_slot = slot,
	                                       .region_generation = generation},
	                            .fds = {open_region(conn, slot, generation)},
	                            .fd_count = 1};
	const int status = parcel.fds[0] < 0 ? parcel.fds[0] : shm_send(conn->session.fd, &parcel);

	shm_parcel_close(&parcel);
	if (status == 0)
		conn->session.announced[slot] = generation;
	else if (status != -ENOENT && status != -EPIPE && status != -ECONNRESET)
		REACTOR_LOG(conn->device->config.control, WEFT_LOG_NOTICE,
		            "shm: cannot show a region to a peer, so its bytes take two copies: %s",
		            strerror(-status));
}

void shm_on_share(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, share_msg);

	(void)here;
	conn->share_mailed = false;
	for (uint32_t word = 0; word < ARRAY_SIZE(conn->shares_wanted); word++)
		for (uint64_t bits = atomic_exchange(&conn->shares_wanted[word], 0);
		     bits && conn->session.state == SESSION_OPEN; bits &= bits - 1)
			announce(conn, word * 64 + (uint32_t)__builtin_ctzll(bits));
}

static void retire_released(struct shm_conn *conn)
{
	for (uint32_t slot = 0; slot < REGION_SLOTS; slot++) {
		uint32_t *announced = &conn->session.announced[slot];

		if (*announced &&
		    *announced != region_generation(conn->device->config.regions, slot)) {
			struct shm_parcel parcel = {
				.packet = {.type = SHM_RETIRE, .region_slot = slot}};

			/* A peer too slow to hear it keeps the mapping until it disconnects. */
			if (shm_send(conn->session.fd, &parcel) == 0)
				*announced = 0;
		}
	}
}

void shm_regions_changed(struct qp_device *device)
{
	list_for_each (link, &CONTAINER_OF(device, struct shm_device, base)->sessions)
		if (conn_of_link(link)->session.state == SESSION_OPEN &&
		    !conn_of_link(link)->bounce)
			retire_released(conn_of_link(link));
}

static void free_remote(struct shm_remote *remote)
{
	if (remote)
		mapping_free(&remote->mapping);
	free(remote);
}

static void unmap_retired(struct thread_msg *msg, struct reactor *here)
{
	struct shm_remote *remote = CONTAINER_OF(msg, struct shm_remote, msg);

	(void)here;
	remote->conn->session.retiring--;
	free_remote(remote);
}

/* A worker that reads its mail is in the middle of no copy. */
static void pass_worker(struct thread_msg *msg, struct reactor *here)
{
	const struct shm_remote *remote = CONTAINER_OF(msg, struct shm_remote, msg);

	reactor_send(here, remote->conn->device->config.control->index, msg, unmap_retired);
}

static void replace_remote(struct shm_conn *conn, uint32_t slot, struct shm_remote *remote,
                           uint32_t generation)
{
	struct shm_mailbox *mailbox = (void *)conn->session.mailbox.base;
	struct shm_remote *old = atomic_exchange(&conn->remotes[slot], remote);

	(conn->session.dialled ? &mailbox->dialler : &mailbox->listener)->mapped[slot] = generation;
	if (old) {
		conn->session.retiring++;
		reactor_send(conn->device->config.control, conn->cq->reactor->index, &old->msg,
		             pass_worker);
	}
}

int shm_take_region(struct shm_conn *conn, const struct shm_parcel *parcel)
{
	const struct shm_packet *packet = &parcel->packet;
	struct shm_remote *remote;
	int status;

	if (packet->region_slot >= REGION_SLOTS)
		return -EPROTO;
	if (packet->type == SHM_RETIRE) {
		replace_remote(conn, packet->region_slot, NULL, 0);
		return 0;
	}
	if (packet->type != SHM_REGION || parcel->fd_count != 1)
		return -EPROTO;
	/* Declining is always safe: the peer goes on carrying the bytes. */
	remote = conn->session.retiring < REGION_SLOTS ? calloc(1, sizeof(*remote)) : NULL;
	if (!remote)
		return 0;
	remote->conn = conn;
	status = memfd_map_readable(parcel->fds[0], &remote->mapping);
	if (status)
		free(remote);
	else
		replace_remote(conn, packet->region_slot, remote, packet->region_generation);
	return status == -EPROTO ? status : 0;
}

void shm_unmap_remotes(struct shm_conn *conn)
{
	for (uint32_t slot = 0; slot < REGION_SLOTS; slot++)
		free_remote(atomic_exchange(&conn->remotes[slot], NULL));
}
