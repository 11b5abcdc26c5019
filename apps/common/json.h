/* A JSON helper for weft-perf and weftctl. */
#ifndef APPS_COMMON_JSON_H
#define APPS_COMMON_JSON_H

#include <jansson.h>

/** Make a JSON string of a message. If it is not valid UTF-8, its non-ASCII bytes become '?'. */
json_t *text_json(const char *text);

#endif
