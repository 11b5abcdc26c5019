/*
 * The TCP link, which speaks socklnd. It stands behind the calls of link.h in place of the credit
 * state machine, since a stream has flow control of its own and a payload follows its header.
 * One link is a bundle of lanes, the typed connections to one peer.
 */
#ifndef WEFT_LINK_SOCK_H
#define WEFT_LINK_SOCK_H

#include "engine/link/link.h"

/* For an interface. It has no data operations but poll(), which gives only QP_REQUEST, and flush().
 */
extern const struct qp_driver sock_driver;

/* Add an incoming connection to the link if it is one of its lanes. Then the request is taken. */
bool sock_join(struct link *link, struct qp_request *request, const struct link_hello *theirs);

/* As the link's calls of the same names. */
int sock_dial(struct link *link, const struct link_config *config,
              const struct link_hello *request);
int sock_accept(struct link *link, const struct link_config *config, struct qp_request *request,
                const struct link_hello *theirs, const struct link_hello *ours);
void sock_pause(struct link *link);
void sock_fini(struct link *link);
bool sock_idle(const struct link *link);
uint32_t sock_count_queued(const struct link *link, uint32_t most);
bool sock_try_send(struct link *link, const struct lnet_header *header, const struct span *payload);
void sock_send(struct link *link, struct xfer *xfer);
void sock_abort(struct xfer *xfer, int status);
struct xfer *sock_hold(struct link *link, const struct lnet_header *header, const uint8_t *payload);
void sock_park(struct xfer *xfer);
void sock_receive(struct xfer *xfer);
void sock_decline(struct xfer *xfer);
void sock_release(struct xfer *xfer);

#endif
