/*
 * XDR has no lengths to skip by, so each argument and result is described by its shape:
 *
 *   16       that many bytes
 *   o        an opaque item or a string
 *   b        a bitmap, or another counted array of words
 *   (x|y|z)  a union: a word, then the arm with that number
 *   [x]      a list: x follows each word that is not zero
 *   D        an opaque item whose contents may travel in a chunk
 *   C        a word that says how many bytes the reply may have
 *   A        a bitmap of the NFSv4 attributes that the reply may have
 */
#ifndef APPS_NFS_SHAPE_H
#define APPS_NFS_SHAPE_H

#include "nfs/xdr.h"

#include <weft/rpcrdma.h>

#define UNBOUNDED WEFT_RPCRDMA_MAX_MESSAGE

struct findings {
	uint64_t asked;                /* by C and A */
	struct weft_rpcrdma_item data; /* of D, even if its contents are missing; else zero */
};

/** Move past one item of that shape, or fail. */
struct findings shape_walk(struct xdr *xdr, const char *shape);

#endif
