/*
 * The versions of weft_nid_format() and weft_process_format() that programs built against release
 * 0.1.0 call. Their buffers are too short for some IPv6 NIDs, which these write as a number.
 */
#include <inttypes.h>
#include <stdio.h>

#include "engine/net/nid.h"

#define OLD_NID_TEXT     32
#define OLD_PROCESS_TEXT 48

/* GCC's link-time optimisation needs the attribute, and clang has only the directive. */
#if __has_attribute(symver)
#define VERSION_0_1(name) __attribute__((symver(#name "@WEFT_0.1"))) WEFT_API
#else
#define VERSION_0_1(name)                                                                          \
	__asm__(".symver old_" #name ", " #name "@WEFT_0.1");                                      \
	WEFT_API
#endif

const char *old_weft_nid_format(struct weft_nid nid, char text[OLD_NID_TEXT]) WEFT_API;
const char *old_weft_process_format(struct weft_process process,
                                    char text[OLD_PROCESS_TEXT]) WEFT_API;

VERSION_0_1(weft_nid_format)
const char *old_weft_nid_format(struct weft_nid nid, char text[OLD_NID_TEXT])
{
	if (snprintf(text, OLD_NID_TEXT, "%s", NID_TEXT(nid)) >= OLD_NID_TEXT)
		(void)snprintf(text, OLD_NID_TEXT, "0x%016" PRIx64, nid.value);
	return text;
}

VERSION_0_1(weft_process_format)
const char *old_weft_process_format(struct weft_process process, char text[OLD_PROCESS_TEXT])
{
	if (snprintf(text, OLD_PROCESS_TEXT, "%s", PROCESS_TEXT(process)) >= OLD_PROCESS_TEXT)
		(void)snprintf(text + strcspn(text, "-"), OLD_NID_TEXT, "-0x%016" PRIx64,
		               process.nid.value);
	return text;
}
