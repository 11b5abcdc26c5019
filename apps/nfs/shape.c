#include "nfs/shape.h"

#include <stdlib.h>

#define WORD_BITS 32U

/* The longest attribute of a fixed size has 16 bytes. This also holds a bitmap of 7 words. */
#define PLAIN_ATTRIBUTE_BYTES 32U
#define HANDLE_BYTES          132U
#define NAME_BYTES            1028U
#define LABEL_BYTES           4108U

enum attribute {
	ATTRIBUTE_ACL = 12,
	ATTRIBUTE_FILEHANDLE = 19,
	ATTRIBUTE_FS_LOCATIONS = 24,
	ATTRIBUTE_MIMETYPE = 32,
	ATTRIBUTE_OWNER = 36,
	ATTRIBUTE_OWNER_GROUP = 37,
	ATTRIBUTE_DACL = 58,
	ATTRIBUTE_SACL = 59,
	ATTRIBUTE_FS_STATUS = 61,
	ATTRIBUTE_FS_LOCATIONS_INFO = 67,
	ATTRIBUTE_MDSTHRESHOLD = 68,
	ATTRIBUTE_SEC_LABEL = 80,
	ATTRIBUTE_LAST_KNOWN = 82,
};

static uint32_t attribute_bytes(uint32_t attribute)
{
	switch (attribute) {
	case ATTRIBUTE_FILEHANDLE:
		return HANDLE_BYTES;
	case ATTRIBUTE_MIMETYPE:
	case ATTRIBUTE_OWNER:
	case ATTRIBUTE_OWNER_GROUP:
		return NAME_BYTES;
	case ATTRIBUTE_SEC_LABEL:
		return LABEL_BYTES;
	case ATTRIBUTE_ACL:
	case ATTRIBUTE_FS_LOCATIONS:
	case ATTRIBUTE_DACL:
	case ATTRIBUTE_SACL:
	case ATTRIBUTE_FS_STATUS:
	case ATTRIBUTE_FS_LOCATIONS_INFO:
	case ATTRIBUTE_MDSTHRESHOLD:
		return UNBOUNDED;
	default:
		return attribute <= ATTRIBUTE_LAST_KNOWN ? PLAIN_ATTRIBUTE_BYTES : UNBOUNDED;
	}
}

static uint64_t read_bitmap(struct xdr *xdr)
{
	const uint32_t words = xdr_word(xdr);
	uint64_t bytes = 0;

	for (uint32_t i = 0; i < words && !xdr->failed; i++) {
		for (uint32_t bits = xdr_word(xdr); bits != 0 && bytes < UNBOUNDED;
		     bits &= bits - 1)
			bytes += attribute_bytes(i * WORD_BITS + (uint32_t)__builtin_ctz(bits));
		bytes += XDR_UNIT;
	}
	return bytes;
}

/* The bar or the closing bracket that ends the part which begins at @p shape. */
static const char *end_of_part(const char *shape)
{
	for (uint32_t depth = 0; depth > 0 || strchr("|)]", *shape) == NULL; shape++) {
		depth += *shape == '(' || *shape == '[';
		depth -= *shape == ')' || *shape == ']';
	}
	return shape;
}

static void walk_part(struct xdr *xdr, const char *shape, struct findings *findings);

static const char *walk_union(struct xdr *xdr, const char *shape, struct findings *findings)
{
	const uint32_t chosen = xdr_word(xdr);
	uint32_t arms = 0;

	do {
		if (arms++ == chosen)
			walk_part(xdr, shape, findings);
		shape = end_of_part(shape);
	} while (*shape++ == '|');
	xdr->failed |= chosen >= arms;
	return shape;
}

static void walk_data(struct xdr *xdr, struct findings *findings)
{
	const uint32_t length = xdr_word(xdr);

	if (!xdr->failed)
		findings->data = (struct weft_rpcrdma_item){xdr->offset, length};
	xdr_skip(xdr, length);
}

/* It recurses as deep as the shape's brackets go, whatever the peer sent. */
static void walk_part(struct xdr *xdr, const char *shape, struct findings *findings)
{
	char *after;

	while (!xdr->failed && strchr("|)]", *shape) == NULL) {
		switch (*shape++) {
		case ' ':
			break;
		case 'o':
			xdr_skip_opaque(xdr);
			break;
		case 'b':
			read_bitmap(xdr);
			break;
		case '(':
			shape = walk_union(xdr, shape, findings);
			break;
		case '[':
			while (xdr_word(xdr) != 0)
				walk_part(xdr, shape, findings);
			shape = end_of_part(shape) + 1;
			break;
		case 'D':
			walk_data(xdr, findings);
			break;
		case 'C':
			findings->asked += xdr_padded(xdr_word(xdr));
			break;
		case 'A':
			findings->asked += read_bitmap(xdr);
			break;
		default:
			xdr_skip(xdr, (uint32_t)strtoul(shape - 1, &after, 10));
			shape = after;
		}
	}
}

struct findings shape_walk(struct xdr *xdr, const char *shape)
{
	struct findings findings = {0};

	walk_part(xdr, shape, &findings);
	return findings;
}
