/* What the engine's core calls. RPC-over-RDMA has devices of its own on the engine's workers. */
#ifndef WEFT_RPCRDMA_HOOKS_H
#define WEFT_RPCRDMA_HOOKS_H

#include "pmd/qp.h"

#define RPCRDMA_LISTENERS 8U
#define RPCRDMA_DIALLERS  2U /* shared memory and RDMA */
#define RPCRDMA_PORTS     (RPCRDMA_LISTENERS + RPCRDMA_DIALLERS)

struct port;
struct rpcrdma_device;

struct rpcrdma_worker {
	struct list conns;
	struct rpcrdma_device *diallers[RPCRDMA_DIALLERS];
	uint32_t dials;
};

/* What a driver's poll gave, on a port that has no interface. */
void rpcrdma_handle(struct weft_worker *worker, struct port *port, const struct qp_event *events,
                    uint32_t count);
void rpcrdma_buffers_available(struct weft_worker *worker);

/* On the control thread. */
void rpcrdma_regions_changed(struct weft_engine *engine);

/* The steps of destroying an engine. */
void rpcrdma_stop_listening(struct weft_engine *engine);
bool rpcrdma_is_busy(const struct weft_worker *worker);
void rpcrdma_wind_up(struct weft_worker *worker);
void rpcrdma_free(struct weft_engine *engine);

#endif
