/*
 * weft's configuration file: YAML in the shape of `lnetctl export`, as docs/configuration.md
 * describes it. The conventions of weft.h apply. No call starts EAL, and all are thread-safe. The
 * keys that are for the application, and not for the engine, are in host.h.
 */
#ifndef WEFT_CONFIG_H
#define WEFT_CONFIG_H

#include <weft/host.h>
#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_MAX_CONFIG_BYTES (16U << 20)

/** A loaded and validated file. It owns all the memory that the calls below return pointers to. */
struct weft_config;

/**
 * Load the file at @p path. A network interface given without a NID is looked up on this host.
 * Errors, explained in @p error unless that is NULL: -EINVAL the file is wrong or empty, and the
 * message has the line and key; -EFBIG it is longer than WEFT_MAX_CONFIG_BYTES; -ENOMEM; the errors
 * of open() and read().
 */
WEFT_API int weft_config_load(const char *path, struct weft_config **config,
                              struct weft_error *error);

/** Like weft_config_load(), from @p length bytes of text. Messages use @p name as the file name. */
WEFT_API int weft_config_parse(const char *text, size_t length, const char *name,
                               struct weft_config **config, struct weft_error *error);

/** Free a configuration. @p config may be NULL. */
WEFT_API void weft_config_free(struct weft_config *config);

/**
 * Fill @p opts, up to its `size`. Settings that the file omits, the handlers and `host` are zero.
 * Errors, which leave @p opts unchanged: -EINVAL `size` is too small; -E2BIG the file sets a field
 * beyond `size`.
 */
WEFT_API int weft_config_engine_opts(const struct weft_config *config,
                                     struct weft_engine_opts *opts);

/** Whether the file gives a setting, such as "discovery" in "global", even at its default value. */
WEFT_API int weft_config_has(const struct weft_config *config, const char *section,
                             const char *key);

/** Return note @p index, a line for the user about an ignored key, or NULL if there are no more. */
WEFT_API const char *weft_config_note(const struct weft_config *config, uint32_t index);

/**
 * Check that the fields of @p opts are in range, and that its NIDs, routes and peers are
 * consistent. weft_engine_create() starts with the same checks.
 * Errors, explained in @p error unless that is NULL: -EINVAL; -E2BIG; -ENOMEM.
 */
WEFT_API int weft_config_check(const struct weft_engine_opts *opts, struct weft_error *error);

/**
 * Write @p opts and its `host` as a configuration file. The handlers, WEFT_ENGINE_CONTROL and
 * WEFT_ENGINE_PRIVATE_POOL have no keys and are left out. The result may fail to load if
 * weft_config_check() refuses @p opts, or if `host` has an invalid value such as a relative path.
 * Ownership: the caller must free() @p text, which ends with a NUL.
 * Errors, explained in @p error unless that is NULL: -EINVAL; -E2BIG; -ENOMEM.
 */
WEFT_API int weft_config_format(const struct weft_engine_opts *opts, char **text,
                                struct weft_error *error);

/**
 * The resources that an engine on one NUMA node needs. The application's regions, EAL, code and
 * kernel memory are not included.
 */
struct weft_estimate {
	uint32_t size;
	uint32_t max_peers;  /* the limit set by `max_connections` and `mailbox_max_bytes` */
	uint64_t idle_bytes; /* memory with all peers connected and quiet */
	/* Memory with the pool, the tables and all connection buffers full. */
	uint64_t busy_bytes;
	uint64_t first_pool_bytes; /* the part of `idle_bytes` that can be on hugepages */
	uint64_t pool_bytes;       /* the part of `busy_bytes` that can be on hugepages */
	uint64_t locked_bytes;     /* what RDMA can count against the memlock limit */
	uint64_t descriptors;      /* file descriptors of the connections */
};

/**
 * Fill @p estimate, up to its `size`, for @p peers that each have a connection to every NID of @p
 * opts. If `workers` is zero, one worker is assumed.
 * Errors, explained in @p error unless that is NULL: -EINVAL, also if there is no NID; -E2BIG.
 */
WEFT_API int weft_config_estimate(const struct weft_engine_opts *opts, uint32_t peers,
                                  struct weft_estimate *estimate, struct weft_error *error);

/** The other interface may answer ARP for the NID's address: set arp_ignore=1, arp_announce=2. */
#define WEFT_SUBNET_NEEDS_ARP 0x1U
/** A source route is needed, so that traffic from the NID's address leaves by its own interface. */
#define WEFT_SUBNET_NEEDS_ROUTE 0x2U

/** A subnet that is on two interfaces of this host. Addresses are in the host's byte order. */
struct weft_subnet {
	uint32_t size;
	uint32_t needs;     /* WEFT_SUBNET_*; zero if the host is set up correctly */
	char interface[16]; /* the interface that has the NID's address */
	char other_interface[16];
	uint32_t interface_index;
	uint32_t network;
	uint32_t prefix_length;
	uint32_t gateway; /* the default gateway if it is on the subnet, else zero */
};

/**
 * Fill @p subnet, up to its `size`, with the host settings that are needed to keep the traffic of
 * @p nid on its own interface.
 * Errors: -ENOENT no other interface is on the NID's subnet, so none are needed; -EINVAL.
 */
WEFT_API int weft_config_subnet(struct weft_nid nid, struct weft_subnet *subnet);

#ifdef __cplusplus
}
#endif

#endif
