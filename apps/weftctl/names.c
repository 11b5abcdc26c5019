/* Converts networks, NIDs and routes between the command line and JSON. */
#include "common/network.h"
#include "weftctl/weftctl.h"

struct weft_nid cli_network(const char *text)
{
	static const char *const zeros[] = {"0.0.0.0", "0"};
	struct weft_error nid_text;
	struct weft_nid nid;

	for (size_t i = 0; i < ARRAY_SIZE(zeros); i++) {
		explain(&nid_text, 0, "%s@%s", zeros[i], text);
		if (weft_nid_parse(nid_text.text, &nid, NULL) == 0)
			return nid;
	}
	usage_error("--net '%s' is no network; use tcp, o2ib or shm, like tcp1", text);
}

json_t *nid_json(struct weft_nid nid)
{
	char text[WEFT_NID_TEXT];

	return json_string(weft_nid_format(nid, text));
}

json_t *nids_json(const struct weft_nid *nids, uint32_t count)
{
	json_t *const list = json_array();

	for (uint32_t i = 0; i < count; i++)
		json_array_append_new(list, nid_json(nids[i]));
	return list;
}

json_t *route_json(const struct weft_route *route)
{
	char net[WEFT_NID_TEXT];
	char gateway[WEFT_NID_TEXT];

	return json_sprintf("%s=%s:%u",
	                    network_name((struct weft_nid){(uint64_t)route->net << 32}, net),
	                    weft_nid_format(route->gateway, gateway), route->priority);
}

struct weft_nid nid_in(const json_t *object, const char *key)
{
	struct weft_nid nid = {0};

	(void)weft_nid_parse(json_string_value(json_object_get(object, key)), &nid, NULL);
	return nid;
}
