/* RDMA devices and their ports, and the interface behind each NID. */
#include "common/network.h"
#include "doctor/exam.h"

#include <ifaddrs.h>
#include <linux/capability.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEVICES    "/sys/class/infiniband"
#define INTERFACES "/sys/class/net"
#define RDMA_CM    "/dev/infiniband/rdma_cm"

#define O2IB_PORT        987U
#define TCP_PORT         988U
#define PRIVILEGED_PORTS 1024

/* What is known of one NID on tcp or o2ib. */
struct rail {
	struct weft_nid nid;
	char text[WEFT_NID_TEXT];
	char interface[IF_NAMESIZE]; /* empty if none has the address */
	bool is_rdma;
	bool has_port;
	int numa_node;
};

struct rails {
	struct rail items[WEFT_MAX_NIDS];
	uint32_t count;
	bool any_rdma;
};

struct port {
	const char *device;
	const char *number;
	struct phrase folder;
};

static uint32_t address_in(const struct sockaddr *address)
{
	return address != NULL && address->sa_family == AF_INET
	               ? ntohl(((const struct sockaddr_in *)(const void *)address)->sin_addr.s_addr)
	               : 0;
}

static void find_interface(struct rail *rail, const struct ifaddrs *all)
{
	for (; all != NULL; all = all->ifa_next) {
		/* The loopback answers for its whole subnet. */
		const uint32_t mask =
			all->ifa_flags & IFF_LOOPBACK ? address_in(all->ifa_netmask) : UINT32_MAX;
		const uint32_t address = address_in(all->ifa_addr);

		/* An address's label, such as eth0:1, is not the interface's name. */
		if (address != 0 && ((address ^ (uint32_t)rail->nid.value) & mask) == 0)
			memcpy(rail->interface, all->ifa_name,
			       strcspn(all->ifa_name, ":") % sizeof(rail->interface));
		if (rail->interface[0] != '\0')
			return;
	}
}

static struct rails find_rails(const struct exam *exam)
{
	struct rails rails = {0};
	struct ifaddrs *all = NULL;

	getifaddrs(&all);
	for (uint32_t i = 0; i < exam->opts.nid_count; i++) {
		const struct weft_nid nid = exam->opts.nids[i];

		if (network_is(nid, "shm"))
			continue;
		struct rail *const rail = &rails.items[rails.count++];

		*rail = (struct rail){.nid = nid, .is_rdma = network_is(nid, "o2ib")};
		weft_nid_format(nid, rail->text);
		find_interface(rail, all);
		rail->numa_node = (int)host_number(
			exam->host, phrase(INTERFACES "/%s/device/numa_node", rail->interface).text,
			"", NO_NUMA_NODE);
		rails.any_rdma |= rail->is_rdma;
	}
	freeifaddrs(all);
	return rails;
}

static struct phrase port_line(const struct exam *exam, const struct port *port, const char *file)
{
	return host_line(exam->host, phrase("%s/%s", port->folder.text, file).text);
}

/* On Ethernet, each address of a port names its interface. This finds @p name, or with "" any. */
static struct phrase gid_interface(const struct exam *exam, const struct port *port,
                                   const char *name)
{
	const struct host_names gids =
		host_list(exam->host, phrase("%s/gid_attrs/ndevs", port->folder.text).text);
	struct phrase found = {""};

	for (int i = 0; i < gids.count && found.text[0] == '\0'; i++) {
		found = port_line(exam, port,
		                  phrase("gid_attrs/ndevs/%s", gids.entries[i]->d_name).text);
		if (*name != '\0' && strcmp(found.text, name) != 0)
			found.text[0] = '\0';
	}
	host_free_names(gids);
	return found;
}

/* An interface of IP over InfiniBand shares the port's device, and counts ports from zero. */
static bool carries(const struct exam *exam, const struct port *port, const char *interface)
{
	const struct phrase folder = phrase(INTERFACES "/%s", interface);
	const int64_t index =
		host_number(exam->host, phrase("%s/dev_port", folder.text).text, "", 0);

	return gid_interface(exam, port, interface).text[0] != '\0' ||
	       (host_allows(exam->host,
	                    phrase("%s/device/infiniband/%s", folder.text, port->device).text,
	                    F_OK) &&
	        index + 1 == strtol(port->number, NULL, 10));
}

/* The kernel writes "4: ACTIVE". */
static const char *state_name(const char *line)
{
	const char *const space = strchr(line, ' ');

	return space != NULL ? space + 1 : line;
}

static struct phrase port_fix(const struct exam *exam, const struct port *port, const char *state,
                              const char *interface)
{
	const bool is_infiniband =
		strcmp(port_line(exam, port, "link_layer").text, "InfiniBand") == 0;

	if (is_infiniband && strcmp(state, "DOWN") != 0)
		return phrase(
			"sudo systemctl start opensm  # on one host: the subnet has no manager");
	if (!is_infiniband && *interface != '\0')
		return phrase("sudo ip link set %s up  # and check the cable",
		              quoted(interface).text);
	return phrase("rdma link show %s/%s  # after checking the cable and the switch's port",
	              quoted(port->device).text, quoted(port->number).text);
}

static void check_port(struct exam *exam, const struct port *port, struct rails *rails)
{
	const struct phrase line = port_line(exam, port, "state");
	const char *const state = state_name(line.text);
	struct phrase interface = gid_interface(exam, port, "");
	struct phrase users = {""};
	enum verdict if_down = rails->any_rdma ? VERDICT_OK : VERDICT_WARNING;

	for (struct rail *rail = rails->items; rail < rails->items + rails->count; rail++) {
		if (!rail->is_rdma || rail->interface[0] == '\0' ||
		    !carries(exam, port, rail->interface))
			continue;
		rail->has_port = true;
		rail->numa_node = (int)host_number(
			exam->host, phrase(DEVICES "/%s/device/numa_node", port->device).text, "",
			rail->numa_node);
		interface = phrase("%s", rail->interface);
		users = phrase("%s %s", users.text, rail->text);
		if_down = VERDICT_FAILED;
	}
	finding(exam, "rdma", strcmp(state, "ACTIVE") == 0 ? VERDICT_OK : if_down,
	        port_fix(exam, port, state, interface.text).text,
	        "port %s of %s is %s (%s, %s), and carries%s", port->number, port->device, state,
	        port_line(exam, port, "link_layer").text, port_line(exam, port, "rate").text,
	        users.text[0] != '\0' ? users.text : " no NID of the node");
}

static void check_device(struct exam *exam, const char *device, struct rails *rails)
{
	const struct host_names numbers =
		host_list(exam->host, phrase(DEVICES "/%s/ports", device).text);

	for (int i = 0; i < numbers.count; i++) {
		const char *const number = numbers.entries[i]->d_name;
		const struct port port = {device, number,
		                          phrase(DEVICES "/%s/ports/%s", device, number)};

		check_port(exam, &port, rails);
	}
	host_free_names(numbers);
}

static void check_rdma(struct exam *exam, struct rails *rails)
{
	const struct host_names devices = host_list(exam->host, DEVICES);
	const enum verdict if_closed = rails->any_rdma ? VERDICT_FAILED : VERDICT_WARNING;

	exam->has_rdma_device = devices.count > 0;
	for (int i = 0; i < devices.count; i++)
		check_device(exam, devices.entries[i]->d_name, rails);
	host_free_names(devices);
	if (!exam->has_rdma_device && !rails->any_rdma)
		finding(exam, "rdma", VERDICT_OK, NULL,
		        "the host has no device, and the node needs none");
	else if (!host_allows(exam->host, RDMA_CM, F_OK))
		finding(exam, "rdma", if_closed, "sudo modprobe rdma_ucm",
		        RDMA_CM " is missing; a container must be given all of /dev/infiniband");
	else if (!host_allows(exam->host, RDMA_CM, R_OK | W_OK))
		finding(exam, "rdma", if_closed,
		        "sudo chmod a+rw " RDMA_CM " /dev/infiniband/uverbs*",
		        "this user may not open " RDMA_CM);
}

static void check_interface(struct exam *exam, const struct rail *rail)
{
	const struct phrase name = quoted(rail->interface);
	const struct phrase state =
		host_line(exam->host, phrase(INTERFACES "/%s/operstate", rail->interface).text);
	/* Also "lowerlayerdown". Many virtual interfaces say "unknown", and work. */
	const bool is_down = strstr(state.text, "down") != NULL;

	if (rail->interface[0] == '\0')
		finding(exam, "interface", VERDICT_FAILED,
		        "ip -4 -brief address  # give the NID one of these",
		        "no interface has the address of %s", rail->text);
	else if (rail->is_rdma && !rail->has_port && !is_down)
		finding(exam, "interface", VERDICT_FAILED,
		        phrase("sudo rdma link add %s type rxe netdev %s  # Soft-RoCE, if it has no RDMA driver",
		               quoted(phrase("rxe_%s", rail->interface).text).text, name.text)
		                .text,
		        "%s is on %s, which has no RDMA device", rail->text, rail->interface);
	else
		finding(exam, "interface", is_down ? VERDICT_FAILED : VERDICT_OK,
		        phrase("sudo ip link set %s up  # and check the cable", name.text).text,
		        "%s is on %s, which is %s", rail->text, rail->interface,
		        is_down ? "down" : "up");
}

/* RDMA's connection manager does not follow the setting for IP. */
static bool check_privilege(struct exam *exam, const struct rail *rail)
{
	const uint32_t well_known = rail->is_rdma ? O2IB_PORT : TCP_PORT;
	const uint32_t port = exam->opts.port != 0 ? exam->opts.port : well_known;
	const int64_t first_free =
		rail->is_rdma
			? PRIVILEGED_PORTS
			: host_number(exam->host, "/proc/sys/net/ipv4/ip_unprivileged_port_start",
	                              "", PRIVILEGED_PORTS);

	if (port >= first_free || host_is_capable(exam->host, CAP_NET_BIND_SERVICE, rail->is_rdma))
		return true;
	finding(exam, "port", VERDICT_FAILED,
	        "sudo setcap cap_net_bind_service=+ep \"$(command -v weftd)\"  # or run it as root",
	        "this user may not listen on port %u, for %s", port, rail->text);
	return false;
}

void check_nics(struct exam *exam)
{
	struct rails rails = find_rails(exam);
	bool may_listen = true;

	check_rdma(exam, &rails);
	for (const struct rail *rail = rails.items; rail < rails.items + rails.count; rail++) {
		check_interface(exam, rail);
		may_listen = may_listen && check_privilege(exam, rail);
		if (rail->numa_node != NO_NUMA_NODE)
			exam->nics[exam->nic_count++] = (struct nic){rail->nid, rail->numa_node};
	}
}
