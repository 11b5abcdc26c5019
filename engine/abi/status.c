/* The text of each status that the public headers name. */
#include <errno.h>
#include <string.h>

#include <weft/weft.h>

#include "base/compiler.h"

/* Each text fits every use of its status, and can follow a colon in a caller's message. */
static const char *const texts[] = {
	[0] = "success",

	/* How an operation, a call or a connection has ended. */
	[ETIMEDOUT] = "the deadline has passed",
	[ECANCELED] = "cancelled by this side or by the peer",
	[ESHUTDOWN] = "the engine is stopping",
	[EHOSTUNREACH] = "nothing listens at that address, or that peer is not connected",
	[ECONNREFUSED] = "the peer refused the connection",
	[ECONNRESET] = "the connection broke, or the peer died or restarted",
	[ENOTCONN] = "the peer has exited in order",
	[EHOSTDOWN] = "the peer has been silent for too long",
	[ECONNABORTED] = "the connection was closed to cancel another operation",
	[ENETDOWN] = "the local network interface is down, missing or unusable",
	[ENETRESET] = "the local network interface was reset",
	[ENETUNREACH] = "no interface or working route leads to that network",
	[EREMCHG] = "the peer now goes by another of its NIDs",
	[ENODATA] = "the peer has no entry that matches",
	[EPROTO] = "the peer broke the protocol",
	[EACCES] = "a required privilege or permission is missing",
	[EREMOTEIO] = "the peer could not use the call's RDMA chunks",
	[ENOSYS] = "the server has no such service",
	[ERANGE] = "the range lies outside the call's data or reply buffer",
	[EFBIG] = "the call is longer than the service accepts",
	[EOPNOTSUPP] = "the peer runs an older release that lacks the feature",

	/* Why a function has refused its work. */
	[EAGAIN] = "there is no room now, but there will be after a poll",
	[EINVAL] = "an argument or a setting is invalid",
	[E2BIG] = "a struct has fields that this release of the library does not know",
	[EMSGSIZE] = "a length or a count is above its limit, or above the size of its buffer",
	[ENOBUFS] = "a limit on buffers, connections or locked memory is reached",
	[ENOSPC] = "a limit on entries, regions, services or other objects is reached",
	[ENOMEM] = "out of memory",
	[EMFILE] = "the process has no free file descriptor",
	[ENOENT] = "no such object exists, or it has already ended",
	[EEXIST] = "the object exists already",
	[EBUSY] = "work that is still in progress prevents this",
	[EALREADY] = "that has been done already",
	[EINPROGRESS] = "the answer is not known yet",
	[EDEADLK] = "a worker cannot be polled from its own callback",
	[ENODEV] = "a network interface, an RDMA device or an idle lcore is missing",
	[EADDRINUSE] = "another process has that NID or port",
	[EADDRNOTAVAIL] = "no interface of this host has that address",
	[EPROTONOSUPPORT] = "that type of network or version of the protocol is not supported",
};

const char *weft_status_text(int status)
{
	const unsigned int number = 0U - (unsigned int)status;

	if (number < ARRAY_SIZE(texts) && texts[number])
		return texts[number];
	/* A system call's errno, which some set-up functions pass on, keeps its usual meaning. */
	const char *system = status < 0 ? strerrordesc_np((int)number) : NULL;

	return system ? system : "unknown status";
}
