/* The part of the NBD protocol that the gateway speaks. Every field is big-endian. */
#ifndef APPS_NBD_WIRE_H
#define APPS_NBD_WIRE_H

#include <endian.h>
#include <stdint.h>
#include <string.h>

#define NBD_MAGIC              UINT64_C(0x4e42444d41474943)
#define NBD_OPTION_MAGIC       UINT64_C(0x49484156454f5054)
#define NBD_OPTION_REPLY_MAGIC UINT64_C(0x0003e889045565a9)
#define NBD_REQUEST_MAGIC      0x25609513U
#define NBD_SIMPLE_MAGIC       0x67446698U
#define NBD_CHUNK_MAGIC        0x668e33efU

#define NBD_OPTION_BYTES  16U
#define NBD_REQUEST_BYTES 28U
#define NBD_MAX_PAYLOAD   (32U << 20)

/* Handshake flags, in the server's greeting and in the client's response. */
#define NBD_FLAG_FIXED_NEWSTYLE 0x1U
#define NBD_FLAG_NO_ZEROES      0x2U

/* Transmission flags, which describe an export. */
#define NBD_FLAG_HAS_FLAGS         0x001U
#define NBD_FLAG_READ_ONLY         0x002U
#define NBD_FLAG_SEND_FLUSH        0x004U
#define NBD_FLAG_SEND_FUA          0x008U
#define NBD_FLAG_SEND_TRIM         0x020U
#define NBD_FLAG_SEND_WRITE_ZEROES 0x040U
#define NBD_FLAG_CAN_MULTI_CONN    0x100U

enum nbd_option {
	NBD_OPT_EXPORT_NAME = 1,
	NBD_OPT_ABORT = 2,
	NBD_OPT_LIST = 3,
	NBD_OPT_INFO = 6,
	NBD_OPT_GO = 7,
	NBD_OPT_STRUCTURED_REPLY = 8,
	NBD_OPT_LIST_META_CONTEXT = 9,
	NBD_OPT_SET_META_CONTEXT = 10,
};

#define NBD_REP_ACK          1U
#define NBD_REP_SERVER       2U
#define NBD_REP_INFO         3U
#define NBD_REP_META_CONTEXT 4U
#define NBD_REP_ERR_UNSUP    0x80000001U
#define NBD_REP_ERR_POLICY   0x80000002U
#define NBD_REP_ERR_INVALID  0x80000003U
#define NBD_REP_ERR_UNKNOWN  0x80000006U
#define NBD_REP_ERR_TOO_BIG  0x80000009U

enum nbd_info {
	NBD_INFO_EXPORT = 0,
	NBD_INFO_NAME = 1,
	NBD_INFO_BLOCK_SIZE = 3,
};

enum nbd_command {
	NBD_CMD_READ = 0,
	NBD_CMD_WRITE = 1,
	NBD_CMD_DISC = 2,
	NBD_CMD_FLUSH = 3,
	NBD_CMD_TRIM = 4,
	NBD_CMD_WRITE_ZEROES = 6,
	NBD_CMD_BLOCK_STATUS = 7,
};

#define NBD_CMD_FLAG_FUA     0x1U
#define NBD_CMD_FLAG_NO_HOLE 0x2U
#define NBD_CMD_FLAG_REQ_ONE 0x8U

#define NBD_CHUNK_DONE 0x1U

enum nbd_chunk {
	NBD_CHUNK_DATA = 1,
	NBD_CHUNK_BLOCK_STATUS = 5,
	NBD_CHUNK_ERROR = 0x8001,
};

#define NBD_ALLOCATION    "base:allocation"
#define NBD_ALLOCATION_ID 1U /* the server chooses this context id */
#define NBD_STATE_HOLE    0x1U
#define NBD_STATE_ZERO    0x2U

enum nbd_error {
	NBD_EPERM = 1,
	NBD_EIO = 5,
	NBD_EINVAL = 22,
	NBD_ENOSPC = 28,
	NBD_EOVERFLOW = 75,
	NBD_ESHUTDOWN = 108,
};

static inline uint16_t get16(const uint8_t *at)
{
	return (uint16_t)(at[0] << 8 | at[1]);
}

static inline uint32_t get32(const uint8_t *at)
{
	uint32_t value;

	memcpy(&value, at, sizeof(value));
	return be32toh(value);
}

static inline uint64_t get64(const uint8_t *at)
{
	return (uint64_t)get32(at) << 32 | get32(at + 4);
}

/* The put functions write a field and return the position after it. */

static inline uint8_t *put_bytes(uint8_t *at, const void *bytes, size_t length)
{
	memcpy(at, bytes, length);
	return at + length;
}

static inline uint8_t *put16(uint8_t *at, uint16_t value)
{
	return put_bytes(at, &(uint16_t){htobe16(value)}, sizeof(value));
}

static inline uint8_t *put32(uint8_t *at, uint32_t value)
{
	return put_bytes(at, &(uint32_t){htobe32(value)}, sizeof(value));
}

static inline uint8_t *put64(uint8_t *at, uint64_t value)
{
	return put_bytes(at, &(uint64_t){htobe64(value)}, sizeof(value));
}

#endif
