/* Skips over XDR data as a format string describes it; binding.h has the syntax. */
#include "nfs/binding.h"

#include <stdlib.h>

#define WORD_BITS 32U

/* Upper bounds of NFSv4 attributes. A plain one has at most 16 bytes, or is a 7-word bitmap. */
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

/* Returns the '|' or closing bracket that ends the sequence which starts at @p format. */
static const char *end_of_sequence(const char *format)
{
	for (uint32_t depth = 0; depth > 0 || strchr("|)]", *format) == NULL; format++) {
		depth += *format == '(' || *format == '[';
		depth -= *format == ')' || *format == ']';
	}
	return format;
}

static void walk_sequence(struct xdr *xdr, const char *format, struct format_info *found);

static const char *walk_union(struct xdr *xdr, const char *format, struct format_info *found)
{
	const uint32_t chosen = xdr_word(xdr);
	uint32_t arms = 0;

	do {
		if (arms++ == chosen)
			walk_sequence(xdr, format, found);
		format = end_of_sequence(format);
	} while (*format++ == '|');
	xdr->failed |= chosen >= arms;
	return format;
}

static void walk_data(struct xdr *xdr, struct format_info *found)
{
	const uint32_t length = xdr_word(xdr);

	if (!xdr->failed)
		found->data = (struct weft_rpcrdma_item){xdr->offset, length};
	xdr_skip(xdr, length);
}

/* Recursion depth depends only on the format string, never on the peer's data. */
static void walk_sequence(struct xdr *xdr, const char *format, struct format_info *found)
{
	char *after;

	while (!xdr->failed && strchr("|)]", *format) == NULL) {
		switch (*format++) {
		case ' ':
			break;
		case 'o':
			xdr_skip_opaque(xdr);
			break;
		case 'b':
			read_bitmap(xdr);
			break;
		case '(':
			format = walk_union(xdr, format, found);
			break;
		case '[':
			while (xdr_word(xdr) != 0)
				walk_sequence(xdr, format, found);
			format = end_of_sequence(format) + 1;
			break;
		case 'D':
			walk_data(xdr, found);
			break;
		case 'C':
			found->requested += xdr_padded(xdr_word(xdr));
			break;
		case 'A':
			found->requested += read_bitmap(xdr);
			break;
		default:
			xdr_skip(xdr, (uint32_t)strtoul(format - 1, &after, 10));
			format = after;
		}
	}
}

struct format_info xdr_walk(struct xdr *xdr, const char *format)
{
	struct format_info found = {0};

	walk_sequence(xdr, format, &found);
	return found;
}
