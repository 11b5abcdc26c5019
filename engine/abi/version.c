/* The library's version. The build defines PROJECT_VERSION and PROJECT_VERSION_NUMBER. */
#include <assert.h>

#include <weft/weft.h>

/* NOLINTNEXTLINE(misc-redundant-expression): the two are meant to be equal. */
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
