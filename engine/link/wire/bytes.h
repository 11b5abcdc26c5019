/*
 * Little-endian fields at any alignment. A load reads its bytes exactly once, so what was checked
 * is what is used, even where a peer can still write them.
 */
#ifndef WEFT_LINK_WIRE_BYTES_H
#define WEFT_LINK_WIRE_BYTES_H

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>

#define DEFINE_FIELD(bits)                                                                         \
	struct __attribute__((packed, may_alias)) field##bits {                                    \
		uint##bits##_t value;                                                              \
	};                                                                                         \
	static inline uint##bits##_t load_le##bits(const uint8_t *from)                            \
	{                                                                                          \
		return le##bits##toh(((const volatile struct field##bits *)from)->value);          \
	}                                                                                          \
	static inline void store_le##bits(uint8_t *to, uint##bits##_t value)                       \
	{                                                                                          \
		((struct field##bits *)to)->value = htole##bits(value);                            \
	}                                                                                          \
	/* For a field in its sender's order. */                                                   \
	static inline uint##bits##_t load##bits(const uint8_t *from, bool swapped)                 \
	{                                                                                          \
		const uint##bits##_t value = load_le##bits(from);                                  \
                                                                                                   \
		return swapped ? __builtin_bswap##bits(value) : value;                             \
	}

DEFINE_FIELD(16)
DEFINE_FIELD(32)
DEFINE_FIELD(64)

#endif
