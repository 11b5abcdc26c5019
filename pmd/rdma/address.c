/* Binding to the RDMA device behind an address. */
#include <errno.h>

#include "pmd/rdma/internal.h"

static int explain_no_device(uint32_t address, struct weft_error *error)
{
	struct inet_interface found;
	int status;

	if (inet_find_interface(address, &found) != 0)
		status = FAIL(error, -EADDRNOTAVAIL,
		              "%s is not an address of this host; use one that `ip address` shows "
		              "on an RDMA interface",
		              ADDRESS_TEXT(address));
	else if (!found.running)
		status = FAIL(error, -ENETDOWN,
		              "%s, which has %s, is down; check its cable and run `ip link set %s "
		              "up`",
		              found.name, ADDRESS_TEXT(address), found.name);
	else
		status = FAIL(error, -EADDRNOTAVAIL,
		              "%s is on %s, which is no RDMA interface; use an address on one that "
		              "`rdma link` shows",
		              ADDRESS_TEXT(address), found.name);
	return status;
}

int rc_bind(const struct rc_device *device, struct rdma_cm_id *id, uint32_t address, uint16_t port,
            struct weft_error *error)
{
	struct sockaddr_in at = inet_socket_address(address, port);
	uint8_t service = device->settings.type_of_service;

	if (service &&
	    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, sizeof(service)))
		return FAIL(error, -EINVAL, "cannot set the type of service: %s; leave it unset",
		            strerror(errno));
	/* The loopback and the wildcard bind, but to no device. */
	if (rdma_bind_addr(id, (struct sockaddr *)&at) == 0)
		return id->verbs ? 0 : explain_no_device(address, error);
	if (errno == EADDRINUSE)
		return FAIL(error, -EADDRINUSE,
		            "RDMA port %u at %s is in use; stop its owner, or choose another port",
		            port, ADDRESS_TEXT(address));
	if (errno == EACCES)
		return FAIL(error, -EACCES,
		            "RDMA port %u is privileged; run as root or with CAP_NET_BIND_SERVICE, "
		            "or use a port from 1024 up",
		            port);
	return explain_no_device(address, error);
}
