/* The library's version. The build gives PROJECT_VERSION and its number. */
#include <assert.h>

#include <weft/weft.h>

/* NOLINTNEXTLINE(misc-redundant-expression): that they are the same is the point. */
static_assert(WEFT_VERSION_NUMBER == PROJECT_VERSION_NUMBER,
              "weft.h and meson.build give different versions; change both");

const char *weft_version(void)
{
	return PROJECT_VERSION;
}

uint32_t weft_version_number(void)
{
	return WEFT_VERSION_NUMBER;
}
