/* weftctl: look into a running engine and change it, and ask about the nodes of an LNet network. */
#include "common/json.h"
#include "common/text.h"
#include "weftctl/output.h"
#include "weftctl/verb.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define PING_TIMEOUT_MS   5000U
#define ENGINE_TIMEOUT_MS 10000U /* longer than any change takes */
#define MAX_TIMEOUT_MS    3600000U

static const char help[] =
	"Usage: weftctl [EAL-ARGUMENTS --] VERB [OPTION]...\n"
	"\n"
	"Look into a running engine and change it, or ask about a node of the network.\n"
	"\n"
	"Verbs\n"
	"  engines           list the running engines that weftctl can reach\n"
	"  net show          list the interfaces, or those of --net\n"
	"  net add           listen on each --nid, or on --net with the address of --if\n"
	"  net del           drain and close each --nid, or all of --net, or its --if\n"
	"  peer show         list the peers, or the one that has --nid; -v adds credits and health\n"
	"  peer add          make --prim_nid and each --nid one peer\n"
	"  peer del          take each --nid from the peer --prim_nid, or without any, forget it\n"
	"  route show        list the routes, or those of --net and --gateway\n"
	"  route add         reach --net through --gateway, with --priority\n"
	"  route del         delete the routes to --net, or the one through --gateway\n"
	"  stats show        show the counters; -v adds each worker's\n"
	"  ops               list what is pending, with its age and what it waits for\n"
	"  top               show rates, stalls and busy time, by worker and by peer\n"
	"  export            write the whole configuration; -v adds the defaults\n"
	"  import FILE       add the nets, routes and peers of FILE, or none; - is standard input\n"
	"  fault show        list the fault rules\n"
	"  fault add ACTION  drop, delay or disconnect on messages that arrive\n"
	"  fault del ID      delete a rule, or all\n"
	"  fault reset NID   close an interface's connections, and start it anew\n"
	"  ping NID          show what a node, weft or Lustre, says of itself\n"
	"  discover NID      show its rails as this host finds them\n"
	"  doctor            check whether this host suits a node\n"
	"\n"
	"Options\n"
	"  --engine PID|NID  the engine to ask, if several run\n"
	"  --timeout T       give up after T (default: 5s for ping and discover, else 10s)\n"
	"  --json            JSON in place of YAML\n"
	"  -v, --verbose     show more\n"
	"  --prometheus      for stats show: Prometheus's text in place of YAML\n"
	"  --del             for import: delete what FILE lists\n"
	"  --interval T      for top: the time between samples (default: 1s)\n"
	"  --count N         for top: stop after N samples; for a fault rule: after N hits\n"
	"  --help, --version\n"
	"\n"
	"Nets, peers and routes\n"
	"  --net NET         a network, such as tcp1\n"
	"  --if NAME         interfaces of this host, such as eth0 or eth0,eth1\n"
	"  --prim_nid NID    a peer's primary NID\n"
	"  --gateway NID     a router on one of the engine's networks\n"
	"  --priority N      the lowest that works is used (default: 0)\n"
	"\n"
	"Fault rules\n"
	"  --source NID      only messages from this peer\n"
	"  --dest NID        only those that come in by this interface\n"
	"  --portal N        only PUTs and GETs to this portal\n"
	"  --message TYPE    only put, get, ack or reply\n"
	"  --rate N          hit every Nth of them (default: 1)\n"
	"  --latency T       the length of a delay\n"
	"\n" DOCTOR_HELP "\n" FABRIC_HELP "\n"
	"EAL arguments and the fabric's options are for ping, discover and doctor. With net and\n"
	"peer, --nid also takes a list with commas. WEFT_RUNTIME_DIR names the folder where\n"
	"the engines are found.\n"
	"\n"
	"Examples\n"
	"  weftctl net add --net tcp1 --if eth1\n"
	"  weftctl route add --net o2ib --gateway 192.0.2.1@tcp\n"
	"  weftctl fault add delay --source 192.0.2.7@tcp --latency 50ms\n"
	"  weftctl ping 192.0.2.1@tcp\n"
	"  weftctl ping 198.51.100.7@o2ib --route o2ib=192.0.2.1@tcp\n";

#define TAKES(flag)  (1U << FLAG_##flag)
#define TAKES_NIDS   (1U << FLAG_KINDS)
#define TAKES_FABRIC (2U << FLAG_KINDS)
#define TAKES_DOCTOR (4U << FLAG_KINDS)
#define ASKS         (TAKES(ENGINE) | TAKES(TIMEOUT))
#define SHOWS        (ASKS | TAKES(VERBOSE))
#define OF_A_NET     (ASKS | TAKES_NIDS | TAKES(NET) | TAKES(IF))
#define OF_A_PEER    (ASKS | TAKES_NIDS | TAKES(PRIM_NID))
#define OF_A_ROUTE   (ASKS | TAKES(NET) | TAKES(GATEWAY))
#define OF_A_RULE                                                                                  \
	(TAKES(SOURCE) | TAKES(DEST) | TAKES(PORTAL) | TAKES(MESSAGE) | TAKES(RATE) |              \
	 TAKES(COUNT) | TAKES(LATENCY))

static int verb_doctor(const struct command *command, json_t **answer, struct weft_error *error)
{
	return doctor_examine(&command->doctor, command->eal, &command->fabric, answer, error);
}

/* Those of one name follow each other. */
static const struct verb {
	const char *name;
	const char *action;  /* its second word, or "" */
	const char *operand; /* for the user, or "" */
	const char *key;     /* of its answer; NULL if that is a whole document */
	uint32_t takes;
	verb_fn *run;
} verbs[] = {
	{"engines", "", "", "engines", TAKES(TIMEOUT), verb_engines},
	{"net", "show", "", "net", SHOWS | TAKES(NET), verb_net_show},
	{"net", "add", "", NULL, OF_A_NET, verb_net_add},
	{"net", "del", "", NULL, OF_A_NET, verb_net_del},
	{"peer", "show", "", "peer", SHOWS | TAKES_NIDS, verb_peer_show},
	{"peer", "add", "", NULL, OF_A_PEER, verb_peer_add},
	{"peer", "del", "", NULL, OF_A_PEER, verb_peer_del},
	{"route", "show", "", "route", OF_A_ROUTE | TAKES(VERBOSE), verb_route_show},
	{"route", "add", "", NULL, OF_A_ROUTE | TAKES(PRIORITY), verb_route_add},
	{"route", "del", "", NULL, OF_A_ROUTE, verb_route_del},
	{"stats", "show", "", "statistics", SHOWS | TAKES(PROMETHEUS), verb_stats_show},
	{"ops", "", "", "ops", ASKS, verb_ops},
	{"top", "", "", "top", ASKS | TAKES(INTERVAL) | TAKES(COUNT), verb_top},
	{"export", "", "", NULL, SHOWS, verb_export},
	{"import", "", "FILE", "import", ASKS | TAKES(DEL), verb_import},
	{"fault", "show", "", "fault", SHOWS, verb_fault_show},
	{"fault", "add", "ACTION", "fault", ASKS | OF_A_RULE, verb_fault_add},
	{"fault", "del", "ID", NULL, ASKS, verb_fault_del},
	{"fault", "reset", "NID", NULL, ASKS, verb_fault_reset},
	{"ping", "", "NID", "ping", TAKES(TIMEOUT) | TAKES_FABRIC, verb_ping},
	{"discover", "", "NID", "discover", TAKES(TIMEOUT) | TAKES_FABRIC, verb_discover},
	{"doctor", "", "", "doctor", TAKES_FABRIC | TAKES_DOCTOR, verb_doctor},
};

#define X(id, name, argument) {name, argument, NULL, CLI_FIRST_OPTION + FLAG_##id},
static const struct option known[] = {FLAGS(X) DOCTOR_OPTIONS, FABRIC_OPTIONS_AND_END};
#undef X

/* ---- The verb ---- */

/* The first of that name. */
static const struct verb *find_verb(const char *word)
{
	const struct verb *firsts[ARRAY_SIZE(verbs)];
	const char *names[ARRAY_SIZE(verbs) + 1] = {0};
	size_t count = 0;

	for (const struct verb *verb = verbs; verb < verbs + ARRAY_SIZE(verbs); verb++) {
		if (count > 0 && strcmp(verb->name, names[count - 1]) == 0)
			continue;
		firsts[count] = verb;
		names[count++] = verb->name;
	}
	return firsts[cli_choice("the verb", word, names)];
}

static const struct verb *find_action(const struct verb *first, const char *word)
{
	const char *names[ARRAY_SIZE(verbs) + 1] = {0};

	for (const struct verb *verb = first;
	     verb < verbs + ARRAY_SIZE(verbs) && strcmp(verb->name, first->name) == 0; verb++)
		names[verb - first] = verb->action;
	return first + cli_choice("the action", word, names);
}

#define SPELLING    "%s%s%s"
#define SPELT(verb) (verb)->name, *(verb)->action ? " " : "", (verb)->action

/* Options may stand before it, so it has a pass of its own. Without an action, a verb shows. */
static const struct verb *read_words(int argc, char **argv, struct command *command)
{
	const struct verb *verb = NULL;
	bool has_action = false;

	for (int option; (option = cli_next(argc, argv, known)) != CLI_END;) {
		if (option != CLI_WORD)
			continue;
		if (verb == NULL) {
			verb = find_verb(optarg);
		} else if (*verb->action && !has_action) {
			verb = find_action(verb, optarg);
			has_action = true;
		} else if (*verb->operand && command->operand == NULL) {
			command->operand = optarg;
		} else {
			usage_error("unexpected '%s'; use: weftctl " SPELLING " %s", optarg,
			            SPELT(verb), *verb->operand ? verb->operand : "[OPTION]...");
		}
	}
	if (verb == NULL)
		usage_error("name a verb, as in: weftctl ping 192.0.2.1@tcp; see --help");
	if (*verb->operand && command->operand == NULL)
		usage_error("the %s is missing; use: weftctl " SPELLING " %s", verb->operand,
		            SPELT(verb), verb->operand);
	return verb;
}

/* ---- Its options ---- */

static void add_nids(struct command *command, const char *list)
{
	do {
		const int length = (int)strcspn(list, ",");
		struct weft_error one;

		if (command->nid_count == WEFT_MAX_RAILS)
			usage_error("--nid names too many; give at most %u", WEFT_MAX_RAILS);
		explain(&one, 0, "%.*s", length, list);
		command->nids[command->nid_count++] = cli_nid(one.text);
		list += length;
	} while (*list++ == ',');
}

static const char *name_of(int option)
{
	const struct option *found = known;

	while (found->val != option)
		found++;
	return found->name;
}

/* Returns whether the verb takes it. */
static bool take_option(const struct verb *verb, struct command *command, int option)
{
	const uint32_t flag = (uint32_t)(option - CLI_FIRST_OPTION);

	if (flag < FLAG_KINDS) {
		if (command->flags[flag] != NULL && optarg != NULL)
			usage_error("--%s is given twice; remove one", name_of(option));
		command->flags[flag] = optarg != NULL ? optarg : "";
		return flag == FLAG_JSON || (verb->takes >> flag & 1);
	}
	if (option == FABRIC_NID && (verb->takes & TAKES_NIDS)) {
		add_nids(command, optarg);
		return true;
	}
	return ((verb->takes & TAKES_DOCTOR) &&
	        doctor_take_option(&command->doctor, option, optarg)) ||
	       ((verb->takes & TAKES_FABRIC) &&
	        fabric_take_option(&command->fabric, option, optarg));
}

static uint32_t timeout_ms(const char *text)
{
	const uint64_t ms = cli_time("--timeout", text) / NS_PER_MS;

	if (ms == 0 || ms > MAX_TIMEOUT_MS)
		usage_error("--timeout '%s' is out of range; give 1ms to 1h", text);
	return (uint32_t)ms;
}

static const struct verb *parse(int argc, char **argv, struct command *command)
{
	static char verbose[] = "--verbose";
	const struct verb *verb;

	command->eal = cli_begin(&argc, &argv, help);
	/* The one short option, which lnetctl's users type. */
	for (int i = 1; i < argc; i++)
		if (strcmp(argv[i], "-v") == 0)
			argv[i] = verbose;
	verb = read_words(argc, argv, command);
	optind = 1;
	for (int option; (option = cli_next(argc, argv, known)) != CLI_END;)
		if (option != CLI_WORD && !take_option(verb, command, option))
			usage_error("--%s is not for " SPELLING "; see --help", name_of(option),
			            SPELT(verb));
	if (command->eal.count > 0 && !(verb->takes & TAKES_FABRIC))
		usage_error(SPELLING " starts no EAL; leave out what stands before --",
		            SPELT(verb));
	command->timeout_ms = verb->takes & TAKES_FABRIC ? PING_TIMEOUT_MS : ENGINE_TIMEOUT_MS;
	if (command->flags[FLAG_TIMEOUT] != NULL)
		command->timeout_ms = timeout_ms(command->flags[FLAG_TIMEOUT]);
	return verb;
}

/* ---- Its answer ---- */

/* False if there is no memory. @p failure may be NULL. */
static bool print(const struct verb *verb, json_t *answer, bool as_json, const char *failure)
{
	json_t *document;
	bool printed;

	if (json_is_string(answer)) {
		fputs(json_string_value(answer), stdout);
		return true;
	}
	if (answer == NULL || json_is_null(answer))
		document = json_object();
	else
		document = verb->key != NULL ? json_pack("{sO}", verb->key, answer)
		                             : json_incref(answer);
	if (as_json && failure != NULL)
		json_object_set_new(document, "error", text_json(failure));
	printed = document != NULL &&
	          (as_json ? output_json(document)
	                   : json_object_size(document) == 0 || output_yaml(document));
	json_decref(document);
	return printed;
}

int main(int argc, char **argv)
{
	struct command command = {0};
	const struct verb *const verb = parse(argc, argv, &command);
	struct weft_error error;
	json_t *answer = NULL;
	int status = verb->run(&command, &answer, &error);

	if (status == EXIT_SUCCESS && answer == NULL)
		status = explain(&error, EXIT_FAILURE, "out of memory; free some");
	if (status != EXIT_USAGE && !print(verb, answer, command.flags[FLAG_JSON] != NULL,
	                                   status == EXIT_SUCCESS ? NULL : error.text))
		status = explain(&error, EXIT_FAILURE, "out of memory; free some");
	if (status != EXIT_SUCCESS)
		say("%s", error.text);
	json_decref(answer);
	return finish_output(status);
}
