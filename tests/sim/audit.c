#include "tests/sim/audit.h"

#include "engine/link/sock/state.h"
#include "engine/peer/conn.h"
#include "tests/sim/world.h"

static uint32_t count_cookies(const struct link *link, enum cookie_kind kind)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < link->cookies.touched; i++)
		count += ((const struct link_cookie *)slab_at(&link->cookies, i))->kind == kind;
	return count;
}

static uint32_t count_holders(const struct slab *matched_rx)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < matched_rx->touched; i++)
		count += ((const struct xfer *)slab_at(matched_rx, i))->holds_credit;
	return count;
}

static void audit_credits(const struct link *link)
{
	const struct link_credits *credits = &link->credits;
	const uint32_t held = count_cookies(link, COOKIE_SINK) + count_holders(&link->arrivals) +
	                      count_holders(&link->routed_arrivals);

	assert_int_equal(credits->peer + credits->owed + credits->withheld + held,
	                 link->terms.depth);
	assert_int_equal(credits->reserved + count_cookies(link, COOKIE_SOURCE) +
	                         count_cookies(link, COOKIE_GET),
	                 link->terms.depth);
	assert_in_range(credits->send + credits->kept, 0, link->terms.depth);
}

static void audit_memory(const struct link *link)
{
	uint32_t windows = 0;
	uint32_t bounces = 0;

	list_for_each (node, &link->live) {
		const struct xfer *xfer = CONTAINER_OF(node, struct xfer, live);

		assert_true(xfer->waiting || xfer->moves_pending);
		windows += xfer->exposed;
		bounces += xfer->bounce != NULL;
	}
	assert_int_equal(link->windows, windows);
	assert_int_equal(link->bounces, bounces);
}

void audit_worker(const struct weft_worker *worker, struct audit *sums)
{
	list_for_each (node, &worker->peers->conns) {
		const struct link *link = &CONTAINER_OF(node, struct conn, of_worker)->link;

		if (link->state != LINK_OPEN)
			continue;
		if (link->bundle) {
			sums->held += link->bundle->held + link->payloads.in_use +
			              (link->bundle->spooled_bytes > 0);
			continue;
		}
		audit_credits(link);
		audit_memory(link);
		sums->send_credits += link->credits.send + link->credits.kept;
		sums->peer_credits += link->credits.peer;
		sums->held += link_held(link) + link->cookies.in_use + link->payloads.in_use +
		              link->fragment_lists.in_use + link->windows + link->bounces +
		              link->credits.withheld;
	}
}
