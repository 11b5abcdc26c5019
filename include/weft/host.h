/*
 * The keys of the configuration file that the engine does not use: cores, EAL arguments, selftest,
 * storage exports and gateways. They are for the application, such as weftd. config.h loads the
 * file.
 */
#ifndef WEFT_HOST_H
#define WEFT_HOST_H

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_MAX_EXPORTS     64U
#define WEFT_MAX_EXPORT_NAME 255U /* bytes */
#define WEFT_MAX_ALLOWED     64U  /* client NIDs of one export */
#define WEFT_MAX_EAL_ARGS    64U

struct weft_config;

/** The application's settings in a configuration file. Later releases add fields at the end. */
struct weft_host_config {
	const char *cores;           /* a core list for EAL's -l, such as "2-3"; or NULL */
	uint32_t selftest;           /* non-zero: act as a test node for lnet_selftest */
	uint32_t selftest_timeout_s; /* zero if not given */
	const char *const *eal_args; /* further arguments for weft_eal_start() */
	uint32_t eal_arg_count;
};

/** Return the application's settings, which stay valid until @p config is freed. */
WEFT_API const struct weft_host_config *weft_config_host(const struct weft_config *config);

#define WEFT_EXPORT_READ_ONLY 0x1U
#define WEFT_EXPORT_ALLOW_ANY 0x2U /* serve every client on tcp and o2ib */
#define WEFT_EXPORT_INSECURE  0x4U /* serve network clients whose source port is not privileged */

/** A file, block device or RAM disk that weftd serves. Later releases add fields at the end. */
struct weft_export {
	const char *name;
	const char *path; /* NULL for a RAM disk */
	uint64_t ram_bytes;
	const struct weft_nid *allowed; /* the clients that may use the export */
	uint32_t allowed_count;         /* if zero, network clients need WEFT_EXPORT_ALLOW_ANY */
	uint32_t flags;                 /* WEFT_EXPORT_* */
};

/** Return export number @p index, or NULL if there are no more. */
WEFT_API const struct weft_export *weft_config_export(const struct weft_config *config,
                                                      uint32_t index);

#define WEFT_MAX_NBD_EXPORTS      256U
#define WEFT_MAX_ALLOWED_NETWORKS 1024U /* in one `allow` list of a gateway */

/** A value that the application must parse, with its line for the application's messages. */
struct weft_config_text {
	const char *text; /* NULL if the file does not give the value */
	uint32_t line;
	uint32_t reserved;
};

/** The IP addresses and networks from which a gateway serves clients. */
struct weft_config_allow {
	const struct weft_config_text *items;
	uint32_t count; /* zero if the file gives no list */
	uint32_t reserved;
};

/** The section `nbd`, for weft-nbd. Later releases add fields at the end. */
struct weft_nbd_config {
	struct weft_config_text listen;
	struct weft_config_allow allow;
	uint64_t unflushed_bytes; /* zero if not given, as is `hold_ms` */
	uint32_t hold_ms;
};

/** An export of a weftd that weft-nbd serves. Later releases add fields at the end. */
struct weft_nbd_export {
	const char *name;        /* for NBD clients */
	const char *remote_name; /* on the target */
	struct weft_nid target;
	struct weft_config_allow allow;
};

/** The section `nfs`, for weft-nfs. Later releases add fields at the end. */
struct weft_nfs_config {
	struct weft_config_text listen;
	struct weft_config_text server;
	struct weft_config_allow allow;
	uint32_t any_port;
};

/** Return a section, which is all zero if the file lacks it. */
WEFT_API const struct weft_nbd_config *weft_config_nbd(const struct weft_config *config);
WEFT_API const struct weft_nfs_config *weft_config_nfs(const struct weft_config *config);

/** Return entry @p index of `exports` in the section `nbd`, or NULL if there are no more. */
WEFT_API const struct weft_nbd_export *weft_config_nbd_export(const struct weft_config *config,
                                                              uint32_t index);

/**
 * Receives a command for the application from the control socket, as `weftctl export add` sends
 * one. It runs on the engine's control thread, so it must neither block nor call the engine: copy
 * @p text, and call weft_host_answer() with @p id from another thread.
 */
typedef void weft_command_fn(uint64_t id, const char *text, void *arg);

/**
 * The settings that an application runs with, for `host` in the engine's options.
 * weft_config_format() and `weftctl export` write them out. The fields are as described above.
 */
struct weft_host_opts {
	uint32_t size;
	uint32_t export_count;
	const struct weft_export *exports;
	const char *cores;
	uint32_t selftest;
	uint32_t selftest_timeout_s;
	const char *const *eal_args;
	uint32_t eal_arg_count;
	uint32_t reserved;
	weft_command_fn *on_command; /* if NULL, commands are refused */
	void *command_arg;
};

/**
 * Replace `host` in the engine's options. The engine no longer reads the former one when this
 * returns. Thread: any, but not in `on_command` or the log function.
 * Ownership: @p host, which may be NULL, is lent until it is replaced or the engine is destroyed.
 */
WEFT_API void weft_host_replace(struct weft_engine *engine, const struct weft_host_opts *host);

/**
 * End command @p id. Its sender gets @p text, in UTF-8: as the answer if @p status is zero, and
 * otherwise as the cause of the failure. Thread: as for weft_host_replace().
 * Errors: -ENOENT no such command is open.
 */
WEFT_API int weft_host_answer(struct weft_engine *engine, uint64_t id, int status,
                              const char *text);

#ifdef __cplusplus
}
#endif

#endif
