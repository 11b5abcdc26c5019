/* Networks, NIDs and routes, between the command line and JSON. NULL means no memory. */
#ifndef APPS_WEFTCTL_NAMES_H
#define APPS_WEFTCTL_NAMES_H

#include <jansson.h>
#include <stdbool.h>
#include <weft/weft.h>

/** The NID of address zero on the network that @p text names. Exits if it names none. */
struct weft_nid cli_network(const char *text);

json_t *nid_json(struct weft_nid nid);
json_t *nids_json(const struct weft_nid *nids, uint32_t count);
json_t *route_json(const struct weft_route *route);

/** The NID in a field of @p object; zero if there is none. */
struct weft_nid nid_in(const json_t *object, const char *key);

#endif
