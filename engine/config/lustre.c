/* Skips, with a note to the user, the parts of `lnetctl export` that weft does not use. */
#include <fnmatch.h>
#include <string.h>

#include "engine/config/internal.h"

static const char state[] = "ignored: counters and states, which are not settings";
static const char health[] = "ignored: a rail is healthy while its connection is open";
static const char recovery[] =
	"ignored: weft reconnects a failed rail with a backoff of up to a quarter of peer_timeout";
static const char buffers[] = "ignored: routing's memory covers buffers of every size";
static const char registration[] = "ignored: rdma's exposure says how memory is registered";
static const char timeout[] = "ignored: peer_timeout says when a connection has failed";
static const char numa[] = "ignored: each worker uses the memory of its own NUMA node";
static const char selection[] = "ignored: an operation takes the rail with the fewest in flight";

static const struct foreign_key {
	const char *parent;
	const char *pattern; /* for fnmatch() */
	const char *reason;  /* the note, or NULL for none */
} foreign_keys[] = {
	{"", "buffers", buffers},
	{"", "numa", numa},
	{"", "udsp", selection},
	{"", "statistics", state},
	{"", "show", "ignored: lnetctl's report of a part that it could not export"},

	{"global", "numa_range", numa},
	{"global", "max_interfaces", "ignored: weft uses up to 16 NIDs of a peer"},
	{"global", "max_intf", "ignored: weft uses up to 16 NIDs of a peer"},
	{"global", "drop_asym_route", "ignored: weft takes messages from any gateway"},
	{"global", "retry_count",
         "ignored: weft retries only messages that were never sent, up to four times"},
	{"global", "health_sensitivity", health},
	{"global", "router_sensitivity", health},
	{"global", "recovery_interval", recovery},
	{"global", "recovery_limit", recovery},
	{"global", "max_recovery_ping_interval", recovery},
	{"global", "lnd_timeout", timeout},
	{"global", "response_tracking", "ignored: every operation has a deadline"},

	{"local NI(s)", "CPT",
         "ignored: every worker serves every interface; cpt's cores places them"},
	{"local NI(s)", "dev cpt", state},
	{"local NI(s)", "status", state},
	{"local NI(s)", "statistics", state},
	{"local NI(s)", "*stats", state},
	{"local NI(s)", "udsp info", state},
	{"local NI(s)", "tcp bonding", "ignored: each interface is a rail of its own"},

	{"tunables", "credits",
         "ignored: only connections have credits, and peer_credits sets them"},
	{"tunables", "peer_buffer_credits",
         "ignored: routing's credits bounds what a peer has forwarded"},

	{"lnd tunables", "peercredits_hiw", "ignored: it follows from peer_credits"},
	{"lnd tunables", "map_on_demand", registration},
	{"lnd tunables", "fmr_pool_size", registration},
	{"lnd tunables", "fmr_flush_trigger", registration},
	{"lnd tunables", "fmr_cache", registration},
	{"lnd tunables", "ntx", "ignored: max_ops bounds the operations in flight"},
	{"lnd tunables", "conns_per_peer",
         "ignored: each worker makes the connections that it needs"},
	{"lnd tunables", "timeout", timeout},
	/* These belong to LNDs that weft lacks. Their network already gets a note. */
	{"lnd tunables", "prov_m??or_version", NULL},
	{"lnd tunables", "auth_key", NULL},
	{"lnd tunables", "traffic_class*", NULL},
	{"lnd tunables", "nqps", NULL},

	{"route", "hop", "ignored: priority alone chooses among routes"},
	{"route", "health_sensitivity", health},
	{"route", "state", state},
	{"route", "type", state},

	{"routing", "cpt\\[*\\]", state},

	{"peer", "peer state", state},
	{"peer ni", "state", state},
	{"peer ni", "*_credits", state},
	{"peer ni", "tx_q_num_of_buf", state},
	{"peer ni", "refcount", state},
	{"peer ni", "statistics", state},
	{"peer ni", "*stats", state},
	{"peer ni", "udsp info", state},
};

static const char *const foreign_nets[] = {"gni", "gip", "ptlf", "kfi", "efa", "bxi3f"};

bool lustre_skip_key(struct value mapping, const char *name, uint32_t line)
{
	for (size_t i = 0; i < ARRAY_SIZE(foreign_keys); i++) {
		const struct foreign_key *foreign = &foreign_keys[i];
		/* Counters and states are noted without their key, so they all share one note. */
		const struct place at = {foreign->reason == state ? NULL : foreign->pattern, line};

		if (strcmp(foreign->parent, mapping.key->name) != 0 ||
		    fnmatch(foreign->pattern, name, FNM_CASEFOLD) != 0)
			continue;
		if (foreign->reason)
			report_note(mapping.reader, at, foreign->reason);
		return true;
	}
	return false;
}

bool lustre_skip_address(struct value value)
{
	const char *at = strchr(value.text, '@');
	const char *net = at ? at + 1 : value.text;

	for (size_t i = 0; i < ARRAY_SIZE(foreign_nets); i++) {
		if (strncasecmp(net, foreign_nets[i], strlen(foreign_nets[i])) == 0) {
			report_note(value.reader, value.at,
			            "ignored: of Lustre's networks, weft has tcp and o2ib");
			return true;
		}
	}
	return false;
}
