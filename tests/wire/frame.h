/*
 * Messages captured between two Lustre 2.17.0 nodes on Soft-RoCE. 192.0.2.1@o2ib dialled
 * 192.0.2.2@o2ib, pinged it and ran lnet_selftest.
 */
#ifndef WEFT_TESTS_WIRE_FRAME_H
#define WEFT_TESTS_WIRE_FRAME_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "engine/link/credit/codec.h"

enum frame_name {
	FRAME_CONNREQ,
	FRAME_CONNACK,
	FRAME_GET,
	FRAME_REPLY,
	FRAME_PUT,
	FRAME_ACK,
	FRAME_PUT_WITHOUT_ACK,
	FRAME_GET_REQ,
	FRAME_PUT_REQ,
	FRAME_GET_DONE,
	FRAME_PUT_ACK,
	FRAME_PUT_DONE,
	FRAMES,
};

#define FIRST_MESSAGE FRAME_GET /* the first frame after the handshake */

struct frame {
	uint32_t length;
	uint8_t bytes[O2IB_MAX_MESSAGE];
};

struct frame frame_from_hex(const char *hex);
struct frame frame_captured(enum frame_name name);
struct qp_private frame_private(const struct frame *frame);

/*
 * The codec of the captured connection's end that sent @p frame, and of the end that received it.
 */
struct codec frame_sender(const struct frame *frame);
struct codec frame_receiver(const struct frame *frame);

#endif
