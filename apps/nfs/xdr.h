/* A bounds-checked XDR reader. A read past the end sets `failed`, and all later reads give zero. */
#ifndef APPS_NFS_XDR_H
#define APPS_NFS_XDR_H

#include <arpa/inet.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

#define XDR_UNIT 4U

struct xdr {
	const struct iovec *iov;
	uint32_t iov_offset;
	uint32_t offset;
	uint32_t length;
	bool failed;
};

/** Start reading @p length bytes from @p iov. No XDR word may span two of its elements. */
static inline struct xdr xdr_open(const struct iovec *iov, uint32_t length)
{
	return (struct xdr){.iov = iov, .length = length};
}

static inline uint64_t xdr_padded(uint64_t length)
{
	return (length + XDR_UNIT - 1) / XDR_UNIT * XDR_UNIT;
}

/** Skip @p bytes and their XDR padding. Returns false if the message is too short. */
static inline bool xdr_skip(struct xdr *xdr, uint32_t bytes)
{
	xdr->failed |= xdr_padded(bytes) > xdr->length - xdr->offset;
	if (!xdr->failed)
		xdr->offset += (uint32_t)xdr_padded(bytes);
	return !xdr->failed;
}

static inline uint32_t xdr_word(struct xdr *xdr)
{
	const uint32_t offset = xdr->offset;
	uint32_t word;

	if (!xdr_skip(xdr, XDR_UNIT))
		return 0;
	while (offset - xdr->iov_offset >= xdr->iov->iov_len)
		xdr->iov_offset += (uint32_t)xdr->iov++->iov_len;
	memcpy(&word, (const uint8_t *)xdr->iov->iov_base + (offset - xdr->iov_offset),
	       sizeof(word));
	return ntohl(word);
}

static inline void xdr_skip_opaque(struct xdr *xdr)
{
	xdr_skip(xdr, xdr_word(xdr));
}

#endif
