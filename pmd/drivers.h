/*
 * The table of drivers: each type of network that weft knows, and what carries it.
 *
 * To add a driver, implement struct qp_driver (qp.h) in a new folder under pmd/, name the folder
 * in pmd/meson.build, and add a row to the table in drivers.c. Nothing in engine/ has to change.
 */
#ifndef WEFT_PMD_DRIVERS_H
#define WEFT_PMD_DRIVERS_H

#include "pmd/qp.h"

/*
 * The shared memory of one shm connection, and so the least value of `mailbox_max_bytes`. Peers
 * must agree on it, so it is part of the shm protocol's version.
 */
#define SHM_MAILBOX_BYTES (208U << 10)

/* What stands before the @ of a NID. */
enum net_address {
	NET_ADDRESS_NUMBER, /* any 32-bit number; an initiator picks its own at random */
	NET_ADDRESS_IP,     /* an address of a host interface, whose carrier the engine follows */
	NET_ADDRESS_ZERO,   /* always 0, and the network has no number */
};

/* The link protocol that runs over the driver: see engine/link/. */
enum net_link {
	NET_LINK_COMPACT, /* the credit link with weft's encoding; use it for a new driver */
	NET_LINK_O2IB,    /* the credit link with o2iblnd's encoding */
	NET_LINK_SOCKLND, /* socklnd, which brings its own driver */
};

struct net_driver {
	char name[10]; /* what follows the @ of a NID: up to 9 characters, the last not a digit */
	uint16_t type; /* enum net_type, or a new number */
	enum net_address address;
	enum net_link link;
	const struct qp_driver *driver;
	/* Tried before `driver` when the application sets rdma_driver to WEFT_RDMA_MLX5. */
	const struct qp_driver *direct_driver;
	uint16_t port; /* the default port, if the network has ports */
	/* The driver cannot bind to an interface, so NIs that share a subnet need source routes. */
	bool needs_source_route;
};

/* The table. A row with an empty name ends it. */
extern const struct net_driver net_drivers[];

/* The row for a network type, or NULL if weft has no driver for it. */
const struct net_driver *net_driver_find(uint32_t type);

#endif
