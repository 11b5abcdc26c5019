/*
 * Allocates mailboxes within a memory limit, and keeps spares ready.
 *
 * A mailbox is always a new, zeroed memfd, because nothing can prove that the last peer has
 * unmapped an old one. After a local close the peer may keep the pages alive, so the mailbox stays
 * in purgatory (gnilnd's term) and counts against the limit until the peer closes too.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "pmd/shm/control.h"

#define PURGATORY_PER_PEER   5U
#define PURGATORY_RELEASE_MS 15000U

static const struct memfd_spec mailbox_spec = {.name = "weft-mailbox",
                                               .length = sizeof(struct shm_mailbox),
                                               .node = ANY_NODE,
                                               .hugepages = WEFT_HUGEPAGES_NEVER,
                                               .peers_write = true};

static bool at_limit(const struct shm_device *device)
{
	return device->mailbox_count + device->spare_count >= device->max_mailboxes;
}

void shm_make_spares(struct shm_device *device)
{
	while (device->listener.is_open && device->spare_count < device->config.spare_mailboxes &&
	       !at_limit(device) &&
	       memfd_make(&mailbox_spec, &device->spares[device->spare_count], NULL) == 0)
		device->spare_count++;
}

int shm_mailboxes_init(struct shm_device *device, struct weft_error *error)
{
	device->max_mailboxes =
		(uint32_t)MIN_OF(device->config.mailbox_max_bytes / mailbox_spec.length, INT32_MAX);
	if (device->max_mailboxes == 0)
		return FAIL(
			error, -EINVAL,
			"mailbox_max_bytes is too small for one mailbox; give at least %" PRIu64,
			mailbox_spec.length);
	device->spares = calloc(MIN_OF(device->config.spare_mailboxes, device->max_mailboxes) + 1,
	                        sizeof(*device->spares));
	return device->spares ? 0 : FAIL(error, -ENOMEM, "out of memory; lower spare_mailboxes");
}

void shm_mailboxes_fini(struct shm_device *device)
{
	while (device->spare_count)
		memfd_free(&device->spares[--device->spare_count]);
	free(device->spares);
}

int shm_mailbox_take(struct shm_conn *conn)
{
	struct shm_device *device = conn->device;
	struct memfd mailbox;

	if (device->spare_count) {
		mailbox = device->spares[--device->spare_count];
	} else {
		const int status =
			at_limit(device) ? -ENOBUFS : memfd_make(&mailbox_spec, &mailbox, NULL);

		if (status)
			return status;
	}
	device->mailbox_count++;
	conn->cm.mailbox = mailbox.mapping;
	return mailbox.fd;
}

int shm_mailbox_adopt(struct shm_conn *conn, int fd)
{
	struct shm_device *device = conn->device;
	int status;

	if (at_limit(device) && device->spare_count)
		memfd_free(&device->spares[--device->spare_count]);
	if (at_limit(device))
		return -ENOBUFS;
	status = memfd_map_writable(fd, mailbox_spec.length, &conn->cm.mailbox);
	device->mailbox_count += status == 0;
	return status;
}

void shm_mailbox_free(struct shm_conn *conn)
{
	if (!conn->cm.mailbox.base)
		return;
	mapping_free(&conn->cm.mailbox);
	conn->device->mailbox_count--;
	shm_make_spares(conn->device);
}

/* Whether @p other is in @p state, and has the same peer as @p conn. */
static bool is_sibling(const struct shm_conn *other, const struct shm_conn *conn,
                       enum shm_cm_state state)
{
	return other != conn && other->cm.state == state &&
	       other->cm.peer.source_nid == conn->cm.peer.source_nid &&
	       other->cm.peer.source_pid == conn->cm.peer.source_pid;
}

void shm_purgatory_enter(struct shm_conn *conn)
{
	struct shm_conn *oldest = NULL;
	uint32_t held = 0;

	list_for_each (link, &conn->device->conns) {
		struct shm_conn *other = conn_of_link(link);

		if (is_sibling(other, conn, CM_PURGATORY) && held++ == 0)
			oldest = other;
		/*
		 * If a newer connection to the peer is already open, start the release timer now.
		 */
		if (is_sibling(other, conn, CM_OPEN))
			reactor_start_timer(conn->device->config.control, &conn->cm.timer,
			                    PURGATORY_RELEASE_MS);
	}
	if (held == PURGATORY_PER_PEER)
		shm_cm_end(oldest);
	conn->cm.state = CM_PURGATORY;
	conn->device->purgatory_count++;
}

void shm_purgatory_supersede(const struct shm_conn *conn)
{
	list_for_each (link, &conn->device->conns) {
		struct shm_conn *other = conn_of_link(link);

		if (is_sibling(other, conn, CM_PURGATORY) && !timer_running(&other->cm.timer))
			reactor_start_timer(conn->device->config.control, &other->cm.timer,
			                    PURGATORY_RELEASE_MS);
	}
}

void shm_purgatory_clear(struct shm_device *device)
{
	list_for_each (link, &device->conns)
		if (conn_of_link(link)->cm.state == CM_PURGATORY)
			shm_cm_end(conn_of_link(link));
}
