/* Skips over XDR data as a format string describes it; binding.h has the syntax. */
#include "nfs/binding.h"

#include <stdlib.h>

#define WORD_BITS 32U

/* Upper bounds of NFSv4 attributes. A plain one has at most 16 bytes, or is a 7-word bitmap. */
#define PLAIN_ATTRIBUTE_BYTES 32U
#define HANDLE_BYTES          132U
#define NAME_BYTES            1028U
#define LABEL_BYTES           4108U

#define LAST_KNOWN_ATTRIBUTE 82U

static uint32_t attribute_bytes(uint32_t attribute)
{
	static const uint32_t long_attributes[LAST_KNOWN_ATTRIBUTE + 1] = {
		[12] /* acl */ = UNBOUNDED,          [19] /* filehandle */ = HANDLE_BYTES,
		[24] /* fs_locations */ = UNBOUNDED, [32] /* mimetype */ = NAME_BYTES,
		[36] /* owner */ = NAME_BYTES,       [37] /* owner_group */ = NAME_BYTES,
		[58] /* dacl */ = UNBOUNDED,         [59] /* sacl */ = UNBOUNDED,
		[61] /* fs_status */ = UNBOUNDED,    [67] /* fs_locations_info */ = UNBOUNDED,
		[68] /* mdsthreshold */ = UNBOUNDED, [80] /* sec_label */ = LABEL_BYTES,
	};

	if (attribute > LAST_KNOWN_ATTRIBUTE)
		return UNBOUNDED;
	return long_attributes[attribute] != 0 ? long_attributes[attribute] : PLAIN_ATTRIBUTE_BYTES;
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
