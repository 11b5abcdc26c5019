/* RPC messages in pool buffers (message.c), and their transfer as records over TCP (record.c). */
#ifndef APPS_NFS_MESSAGE_H
#define APPS_NFS_MESSAGE_H

#include "base/list.h"
#include "nfs/rpc.h"

#include <weft/rpcrdma.h>

#define MESSAGE_IOVS     2U /* the longest message needs two pool buffers */
#define LAST_FRAGMENT    0x80000000U
#define READ_AHEAD_BYTES (16U << 10)

/* The buffer memory of the whole gateway. */
struct memory {
	struct weft_worker *worker;
	uint64_t bytes; /* the sum of all quotas' `bytes` */
};

/* One session's buffer usage. With none in use it may always allocate, so it cannot be starved. */
struct quota {
	struct memory *memory;
	uint32_t bytes;
};

/* An RPC message. All fields are zero while it has no buffers. */
struct message {
	struct iovec iov[MESSAGE_IOVS];
	uint32_t count;
	uint32_t length;
	uint32_t charged; /* bytes counted against the quota */
};

/**
 * Allocate `length` bytes for each of the messages, or for none. After a failure, set `length` and
 * try again when a message of this quota has been freed, or on WEFT_EVENT_CAN_ALLOC.
 */
bool messages_alloc(struct quota *quota, struct message *messages, uint32_t count);

/** Free a message's buffers, if it has any. */
void message_free(struct quota *quota, struct message *message);

/** Shorten a message. It keeps its buffers. */
void message_truncate(struct message *message, uint32_t length);

static inline struct xdr message_xdr(const struct message *message)
{
	return xdr_open(message->iov, message->length);
}

/** Fill @p to with the @p length bytes at @p offset in @p from. Returns the iovecs used. */
uint32_t iov_slice(struct iovec *to, const struct iovec *from, uint32_t offset, uint32_t length);

/* Assembles records from a TCP stream. Most of a long record is read straight into its buffers. */
struct record_reader {
	struct message record;
	uint32_t filled;
	uint32_t fragment_left;
	bool last_fragment;
	uint32_t start; /* the unparsed bytes of `ahead` are [start, end) */
	uint32_t end;
	uint8_t ahead[READ_AHEAD_BYTES];
};

enum reader_state {
	READER_NEED_MORE, /* call reader_receive() */
	READER_NO_BUFFER, /* the quota or the pool has no buffer for the record */
	READER_COMPLETE,  /* call reader_take() */
	READER_TOO_LONG,
	READER_BAD_LENGTH, /* too short for an RPC message, or not a multiple of 4 */
};

/** Parse the bytes that have been received so far. */
enum reader_state reader_advance(struct record_reader *reader, struct quota *quota);

/** Call readv() once and return its result. Sets @p emptied if that drained the socket. */
ssize_t reader_receive(struct record_reader *reader, int fd, bool *emptied);

/** Take the current record, complete or not. The caller must free it. */
struct message reader_take(struct record_reader *reader);

/* A record that waits to be sent. Its data is not copied. */
struct tx_record {
	struct list link;
	const struct iovec *iov;
	uint32_t count;
	uint32_t length;
	uint32_t mark;
	void (*done)(struct tx_record *tx, bool sent); /* the data may then be freed */
};

struct record_writer {
	struct list queue;
	uint32_t sent; /* bytes sent of the first record, including its record mark */
};

/** Queue a record. The caller fills in all fields but `link` and `mark`. */
void writer_add(struct record_writer *writer, struct tx_record *tx);

/** Call sendmsg() once. Returns zero, -EAGAIN if the socket is now full, or another error. */
int writer_send(struct record_writer *writer, int fd);

/** Complete all queued records without sending them. */
void writer_discard(struct record_writer *writer);

#endif
