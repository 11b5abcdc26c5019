/* The table of drivers. drivers.h says how to add one. */
#include "pmd/drivers.h"

#include <assert.h>

#include "pmd/loop/loop.h"
#include "pmd/mlx5/mlx5.h"
#include "pmd/shm/shm.h"
#include "pmd/verbs/verbs.h"

/* shm stays first: a process that only initiates takes its primary NID from the first row. */
const struct net_driver net_drivers[] = {
	{.name = "shm",
         .type = NET_SHM,
         .address = NET_ADDRESS_NUMBER,
         .link = NET_LINK_COMPACT,
         .driver = &shm_driver},
	{.name = "lo",
         .type = NET_LO,
         .address = NET_ADDRESS_ZERO,
         .link = NET_LINK_COMPACT,
         .driver = &loop_driver},
	{.name = "tcp",
         .type = NET_TCP,
         .address = NET_ADDRESS_IP,
         .link = NET_LINK_SOCKLND,
         .port = 988},
	{.name = "o2ib",
         .type = NET_O2IB,
         .address = NET_ADDRESS_IP,
         .link = NET_LINK_O2IB,
         .driver = &verbs_driver,
         .direct_driver = &mlx5_driver,
         .port = 987,
         .needs_source_route = true},
	{.name = ""},
};

static_assert(ARRAY_SIZE(net_drivers) - 2 <= WEFT_MAX_NIDS,
              "an engine without NIDs needs an NI for each row, besides the loopback");

const struct net_driver *net_driver_find(uint32_t type)
{
	for (const struct net_driver *net = net_drivers; net->name[0]; net++)
		if (net->type == type)
			return net;
	return NULL;
}
