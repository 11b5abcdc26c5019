/* Reading XDR from a peer. After the first read past the end, every read gives zero. */
#ifndef APPS_NFS_XDR_H
#define APPS_NFS_XDR_H

#include <arpa/inet.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

#define XDR_UNIT 4U

struct xdr {
	const struct iovec *piece;
	uint32_t piece_offset;
	uint32_t offset;
	uint32_t length;
	bool failed;
};

/** @p pieces hold @p length bytes or more, and no word lies in two of them. */
static inline struct xdr xdr_open(const struct iovec *pieces, uint32_t length)
{
	return (struct xdr){.piece = pieces, .length = length};
}

static inline uint64_t xdr_padded(uint64_t length)
{
	return (length + XDR_UNIT - 1) / XDR_UNIT * XDR_UNIT;
}

/** With their padding. Returns whether they were there. */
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
	while (offset - xdr->piece_offset >= xdr->piece->iov_len)
		xdr->piece_offset += (uint32_t)xdr->piece++->iov_len;
	memcpy(&word, (const uint8_t *)xdr->piece->iov_base + (offset - xdr->piece_offset),
	       sizeof(word));
	return ntohl(word);
}

static inline void xdr_skip_opaque(struct xdr *xdr)
{
	xdr_skip(xdr, xdr_word(xdr));
}

#endif
