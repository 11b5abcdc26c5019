#include "tests/admin/support.h"

#include <stdio.h>

struct weft_error refusal;

static struct weft_peer peer_of(char *list)
{
	struct weft_peer peer = {0};
	uint32_t count = 0;

	for (char *word; (word = strsep(&list, "[,]")) != NULL;)
		if (*word)
			peer.nids[count++] = nid_of(word);
	return peer;
}

int change_start(const struct node *node, uint32_t flags, const char *words)
{
	struct weft_nid nids[WEFT_MAX_NIDS];
	struct weft_route routes[WORLD_NODES];
	struct weft_peer peers[WORLD_NODES];
	struct weft_change asked = {.size = sizeof(asked),
	                            .flags = flags,
	                            .nids = nids,
	                            .routes = routes,
	                            .peers = peers};
	char text[256];

	(void)snprintf(text, sizeof(text), "%s", words);
	for (char *rest = text, *word; (word = strsep(&rest, " ")) != NULL;) {
		if (*word == '[')
			peers[asked.peer_count++] = peer_of(word);
		else if (strchr(word, '='))
			assert_int_equal(weft_route_parse(word, &routes[asked.route_count++], NULL),
			                 0);
		else
			nids[asked.nid_count++] = nid_of(word);
	}
	return weft_engine_change(node->engine, &asked, &refusal);
}

bool is_changing(const struct node *node)
{
	struct weft_info info = {.size = sizeof(info)};

	assert_int_equal(weft_engine_info(node->engine, &info), 0);
	return info.changing;
}

void change(const struct node *node, uint32_t flags, const char *words)
{
	if (change_start(node, flags, words) != 0)
		fail_msg("%s", refusal.text);
	UNTIL(!is_changing(node));
}
