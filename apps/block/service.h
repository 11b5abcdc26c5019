/* Checks each request, and passes it to its export's store. */
#ifndef APPS_BLOCK_SERVICE_H
#define APPS_BLOCK_SERVICE_H

#include <weft/rpc.h>

/** A weft_request_fn, whose argument is the worker's station. */
void block_service_handle(struct weft_worker *worker, struct weft_request *request, void *arg);

#endif
