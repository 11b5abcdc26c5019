/* What the programs' JSON shares. */
#ifndef APPS_COMMON_JSON_H
#define APPS_COMMON_JSON_H

#include <jansson.h>

/** A message as a string. A file's name in it need not be UTF-8, but JSON must be. */
json_t *text_json(const char *text);

#endif
