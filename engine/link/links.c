/* The implementations of struct link_ops, by the names that the table of drivers uses. */
#include "engine/link/credit/credit.h"
#include "engine/link/socklnd/socklnd.h"

const struct link_ops *link_ops_of(const struct net_driver *net)
{
	static const struct link_ops *const protocols[] = {[NET_LINK_COMPACT] = &compact_link_ops,
	                                                   [NET_LINK_O2IB] = &o2ib_link_ops,
	                                                   [NET_LINK_SOCKLND] = &sock_link_ops};

	return protocols[net->link];
}

const struct qp_driver *link_driver_of(const struct net_driver *net)
{
	const struct qp_driver *own = link_ops_of(net)->driver;

	return own ? own : net->driver;
}
