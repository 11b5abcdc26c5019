/* Turns a little-endian o2iblnd message into what a big-endian node would have sent. */
#ifndef WEFT_TESTS_WIRE_SWAP_H
#define WEFT_TESTS_WIRE_SWAP_H

#include "engine/link/wire/bytes.h"

/* Each character is a field: a digit gives the bytes to reverse, and a dot passes over eight. */
static inline uint8_t *swap_fields(uint8_t *at, const char *layout)
{
	for (; *layout; layout++) {
		const uint32_t width = *layout == '.' ? 8 : (uint32_t)(*layout - '0');

		for (uint32_t i = 0; *layout != '.' && i < width / 2; i++) {
			const uint8_t byte = at[i];

			at[i] = at[width - 1 - i];
			at[width - 1 - i] = byte;
		}
		at += width;
	}
	return at;
}

static inline void swap_descriptor(uint8_t *at)
{
	uint32_t fragments = load_le32(at + 4);

	for (at = swap_fields(at, "44"); fragments; fragments--)
		at = swap_fields(at, "48");
}

/* Swap a message, a hello or a rejection in place. A checksum is not recomputed. */
static inline void swap_o2ib(uint8_t *message)
{
	const uint8_t type = message[6];
	uint8_t *body = swap_fields(message, type < 0xc0 ? "42118" : "4211448888");

	if (type < 0xd0)
		(void)swap_fields(body, "224");
	else if (type == 0xd3 || type == 0xd5 || type == 0xd7)
		(void)swap_fields(body, ".4");
	else if (type == 0xd4)
		swap_descriptor(body + 16);
	else if (type == 0xd6)
		swap_descriptor(body + 80);
}

#endif
