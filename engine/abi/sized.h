/*
 * Copying public structs that start with a `size` field. The caller may have been compiled against
 * an older or newer release, in which the struct has another size.
 */
#ifndef WEFT_ABI_SIZED_H
#define WEFT_ABI_SIZED_H

#include <errno.h>

#include <weft/config.h>
#include <weft/rpc.h>
#include <weft/rpcrdma.h>

/* Each struct's size in the first release that had it. These numbers never change. */
#define FIRST_SIZES(X)                                                                             \
	X(weft_call, 64U)                                                                          \
	X(weft_change, 48U)                                                                        \
	X(weft_client_opts, 32U)                                                                   \
	X(weft_engine_opts, 200U)                                                                  \
	X(weft_entry, 96U)                                                                         \
	X(weft_estimate, 56U)                                                                      \
	X(weft_host_opts, 48U)                                                                     \
	X(weft_info, 72U)                                                                          \
	X(weft_limits, 72U)                                                                        \
	X(weft_node, 272U)                                                                         \
	X(weft_op, 88U)                                                                            \
	X(weft_region_opts, 40U)                                                                   \
	X(weft_rpcrdma_call, 72U)                                                                  \
	X(weft_rpcrdma_info, 40U)                                                                  \
	X(weft_rpcrdma_opts, 64U)                                                                  \
	X(weft_rpcrdma_reply, 48U)                                                                 \
	X(weft_service_opts, 24U)                                                                  \
	X(weft_stats, 168U)                                                                        \
	X(weft_subnet, 56U)                                                                        \
	X(weft_transfer, 64U)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a _Generic association cannot have them. */
#define FIRST_SIZE_CASE(name, bytes) , struct name : bytes
#define FIRST_SIZE(ours)             _Generic(*(ours)FIRST_SIZES(FIRST_SIZE_CASE))

/* Copy the caller's struct into one of this release's size. */
#define SIZED_READ(ours, theirs) sized_read(ours, sizeof(*(ours)), FIRST_SIZE(ours), theirs)
/* Copy this release's struct to the caller's, cut to the caller's size. */
#define SIZED_WRITE(theirs, ours) sized_write(theirs, ours, sizeof(*(ours)), FIRST_SIZE(ours))
/* Like SIZED_WRITE, but returns -E2BIG and writes nothing if a non-zero field would be cut. */
#define SIZED_WRITE_ALL(theirs, ours)                                                              \
	sized_write_all(theirs, ours, sizeof(*(ours)), FIRST_SIZE(ours))

int sized_read(void *ours, size_t our_size, size_t first_size, const void *theirs);
int sized_write(void *theirs, const void *ours, size_t our_size, size_t first_size);
int sized_write_all(void *theirs, const void *ours, size_t our_size, size_t first_size);

#endif
