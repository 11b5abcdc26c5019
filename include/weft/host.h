/*
 * The keys of the configuration file that the engine does not use: cores, EAL arguments, selftest
 * and storage exports. They are for the application, such as weftd. config.h loads the file.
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
};

#ifdef __cplusplus
}
#endif

#endif
