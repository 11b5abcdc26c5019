/*
 * weft's configuration file: YAML in the shape of `lnetctl export`, as docs/configuration.md
 * describes it. weft.h's rules hold here too. No call starts EAL, and any thread may make any.
 */
#ifndef WEFT_CONFIG_H
#define WEFT_CONFIG_H

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_MAX_CONFIG_BYTES (16U << 20)
#define WEFT_MAX_EXPORTS      64U
#define WEFT_MAX_EXPORT_NAME  255U /* bytes */
#define WEFT_MAX_ALLOWED      64U  /* NIDs of one export */
#define WEFT_MAX_EAL_ARGS     64U

/** A file that has been read and found right. It owns all that the calls below point to. */
struct weft_config;

/**
 * Read the file at @p path. An interface that has no NID beside it is looked up on this host.
 * Errors, explained in @p error unless that is NULL: -EINVAL, with the file, line and key, and
 *         also for an empty file; -EFBIG more than WEFT_MAX_CONFIG_BYTES; -ENOMEM; those of open()
 *         and read().
 */
WEFT_API int weft_config_load(const char *path, struct weft_config **config,
                              struct weft_error *error);

/** The same from @p length bytes of text, which messages call @p name. */
WEFT_API int weft_config_parse(const char *text, size_t length, const char *name,
                               struct weft_config **config, struct weft_error *error);

/** @p config may be NULL. */
WEFT_API void weft_config_free(struct weft_config *config);

/**
 * Fill @p opts, up to its `size`. What the file leaves out is zero, as are the handlers and `host`.
 * Errors, which leave @p opts as it was: -EINVAL no size; -E2BIG the file sets a field beyond it.
 */
WEFT_API int weft_config_engine_opts(const struct weft_config *config,
                                     struct weft_engine_opts *opts);

/** Whether the file gives a setting, such as "discovery" in "global", even at its default. */
WEFT_API int weft_config_has(const struct weft_config *config, const char *section,
                             const char *key);

/** Line @p index of those for the user, on settings that have no effect; NULL past the last. */
WEFT_API const char *weft_config_note(const struct weft_config *config, uint32_t index);

/** What is for the program around the engine. Later releases add fields at the end. */
struct weft_host_config {
	const char *cores;           /* for EAL's -l, such as "2-3"; or NULL */
	uint32_t selftest;           /* non-zero: be a node of lnet_selftest */
	uint32_t selftest_timeout_s; /* zero if not given */
	const char *const *eal_args; /* further arguments for weft_eal_start() */
	uint32_t eal_arg_count;
};

WEFT_API const struct weft_host_config *weft_config_host(const struct weft_config *config);

#define WEFT_EXPORT_READ_ONLY 0x1U
#define WEFT_EXPORT_ALLOW_ANY 0x2U /* serve every client on tcp and o2ib */
#define WEFT_EXPORT_INSECURE  0x4U /* serve network clients whose source port is not privileged */

/** A store that weftd serves. Later releases add fields at the end. */
struct weft_export {
	const char *name;
	const char *path; /* NULL for RAM */
	uint64_t ram_bytes;
	const struct weft_nid *allowed;
	uint32_t allowed_count; /* if zero, network clients need WEFT_EXPORT_ALLOW_ANY */
	uint32_t flags;         /* WEFT_EXPORT_* */
};

/** Export @p index, or NULL past the last. */
WEFT_API const struct weft_export *weft_config_export(const struct weft_config *config,
                                                      uint32_t index);

/** For `host` in the engine's options. Each field is as in the two structs above. */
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

/**
 * Check the ranges of @p opts, and that its NIDs, routes and peers fit together, as for a file.
 * weft_engine_create() makes the same checks first.
 * Errors, explained in @p error unless that is NULL: -EINVAL; -E2BIG; -ENOMEM.
 */
WEFT_API int weft_config_check(const struct weft_engine_opts *opts, struct weft_error *error);

/**
 * Write YAML that loads as @p opts and its `host`, but for the handlers, WEFT_ENGINE_CONTROL and
 * WEFT_ENGINE_PRIVATE_POOL. It may not load if weft_config_check() refuses them, or if `host` has
 * what a file may not, such as a relative path.
 * Ownership: free() @p text, which ends with a NUL.
 * Errors, explained in @p error unless that is NULL: -EINVAL; -E2BIG; -ENOMEM.
 */
WEFT_API int weft_config_format(const struct weft_engine_opts *opts, char **text,
                                struct weft_error *error);

/** For an engine on one NUMA node. Regions, EAL, code and the kernel's own memory come on top. */
struct weft_estimate {
	uint32_t size;
	uint32_t max_peers;  /* that `max_connections` and `mailbox_max_bytes` admit */
	uint64_t idle_bytes; /* with the peers connected and quiet */
	uint64_t busy_bytes; /* with the pool, the tables and each connection's buffers full */
	uint64_t first_pool_bytes; /* of the idle bytes, those that can be on hugepages */
	uint64_t pool_bytes;       /* the same of the busy ones */
	uint64_t locked_bytes;     /* that RDMA can count against the memlock limit */
	uint64_t descriptors;      /* of the connections */
};

/**
 * Fill @p estimate, up to its `size`, for @p peers that each have a connection to every NID of
 * @p opts. No `workers` counts as one.
 * Errors, explained in @p error unless that is NULL: -EINVAL, also for no NID; -E2BIG.
 */
WEFT_API int weft_config_estimate(const struct weft_engine_opts *opts, uint32_t peers,
                                  struct weft_estimate *estimate, struct weft_error *error);

/** ARP may show the NID's address on the other interface: set arp_ignore=1 and arp_announce=2. */
#define WEFT_SUBNET_NEEDS_ARP 0x1U
/** The NID's address needs a routing rule and table that send from it by its own interface. */
#define WEFT_SUBNET_NEEDS_ROUTE 0x2U

/** A subnet that is on two interfaces of this host. Addresses are in the host's byte order. */
struct weft_subnet {
	uint32_t size;
	uint32_t needs;     /* WEFT_SUBNET_*; zero if the host is set up for it */
	char interface[16]; /* that has the NID's address */
	char other_interface[16];
	uint32_t interface_index;
	uint32_t network;
	uint32_t prefix_length;
	uint32_t gateway; /* of the default route if that is on the subnet, else zero */
};

/**
 * Fill @p subnet, up to its `size`, with what this host must set to keep @p nid on its interface.
 * Errors: -ENOENT no other interface is on its subnet, so it needs nothing; -EINVAL.
 */
WEFT_API int weft_config_subnet(struct weft_nid nid, struct weft_subnet *subnet);

#ifdef __cplusplus
}
#endif

#endif
