/*
 * The sweep on UCX's tag API. Each slot has its own tag, and its receive is posted in advance. UCX
 * has no portals.
 */
#include "library.h"

#include <string.h>

#include <ucp/api/ucp.h>

#define ADDRESS_BYTES 4096U

static ucp_worker_h workers[WAYS];
static uint32_t worker_count;

/* Where the message in each slot is sent and received. */
static struct route {
	ucp_worker_h worker;
	ucp_ep_h endpoint;
} routes[SLOTS];

/* @p flag is the slot's `arrived` or `source_is_free`. */
static void on_done(void *request, ucs_status_t status, void *flag)
{
	require(status == UCS_OK, "cannot finish a request");
	*(bool *)flag = true;
	ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *flag)
{
	(void)info;
	on_done(request, status, flag);
}

static uint8_t *allocate(ucp_context_h context)
{
	const ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
	                                                   UCP_MEM_MAP_PARAM_FIELD_FLAGS,
	                                     .length = BUFFER_BYTES,
	                                     .flags = UCP_MEM_MAP_ALLOCATE};
	ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
	ucp_mem_h handle;

	require(ucp_mem_map(context, &params, &handle) == UCS_OK &&
	                ucp_mem_query(handle, &mapped) == UCS_OK,
	        "cannot allocate UCX's memory");
	return mapped.address;
}

const char *library_open(void)
{
	const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
	                             .features = UCP_FEATURE_TAG};
	const ucp_worker_params_t one_thread = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
	                                        .thread_mode = UCS_THREAD_MODE_SINGLE};
	static uint8_t ours[WAYS][ADDRESS_BYTES];
	static uint8_t theirs[WAYS][ADDRESS_BYTES];
	ucp_context_h context = NULL;
	ucp_ep_h endpoints[WAYS];

	require(ucp_init(&params, NULL, &context) == UCS_OK, "cannot start UCX");
	worker_count = side.is_client ? 1 : server_count();
	for (uint32_t i = 0; i < worker_count; i++) {
		ucp_address_t *address = NULL;
		size_t length = 0;

		require(ucp_worker_create(context, &one_thread, &workers[i]) == UCS_OK &&
		                ucp_worker_get_address(workers[i], &address, &length) == UCS_OK &&
		                length <= ADDRESS_BYTES,
		        "cannot create a UCX worker");
		memcpy(ours[i], address, length);
	}
	swap_with_peer(ours, theirs, sizeof(ours));
	for (uint32_t i = 0; i < server_count(); i++) {
		const ucp_ep_params_t to_peer = {
			.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
			.address = (const void *)theirs[side.is_client ? i : 0]};

		require(ucp_ep_create(workers[i % worker_count], &to_peer, &endpoints[i]) == UCS_OK,
		        "cannot connect with UCX");
	}

	uint8_t *const source = side.plain_memory ? side.plain_memory : allocate(context);

	if (!side.sink)
		side.sink = allocate(context);
	for (uint32_t slot = 0; slot < SLOTS; slot++) {
		routes[slot] = (struct route){workers[slot % worker_count],
		                              endpoints[slot % server_count()]};
		side.sources[slot] = source;
	}
	return ucp_get_version_string();
}

/* UCX returns NULL and makes no callback if a request has finished at once. */
static void note_start(ucs_status_ptr_t request, bool *flag)
{
	require(!UCS_PTR_IS_ERR(request), "cannot start a request");
	if (!request)
		*flag = true;
}

void library_expect(uint32_t slot, uint32_t offset, uint32_t length)
{
	const ucp_request_param_t how = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
	                                                 UCP_OP_ATTR_FIELD_USER_DATA,
	                                 .cb.recv = on_received,
	                                 .user_data = &side.arrived[slot]};

	note_start(ucp_tag_recv_nbx(routes[slot].worker, side.sink + offset, length, slot,
	                            UINT64_MAX, &how),
	           how.user_data);
}

void library_send(uint32_t slot, uint32_t offset, uint32_t length)
{
	const ucp_request_param_t how = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
	                                                 UCP_OP_ATTR_FIELD_USER_DATA,
	                                 .cb.send = on_done,
	                                 .user_data = &side.source_is_free[slot]};

	note_start(ucp_tag_send_nbx(routes[slot].endpoint, side.sources[slot] + offset, length,
	                            slot, &how),
	           how.user_data);
}

void library_poll(void)
{
	for (uint32_t i = 0; i < worker_count; i++)
		ucp_worker_progress(workers[i]);
}
