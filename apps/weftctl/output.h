/* An answer on standard output: YAML for people, laid out like lnetctl's, or JSON. */
#ifndef APPS_WEFTCTL_OUTPUT_H
#define APPS_WEFTCTL_OUTPUT_H

#include <jansson.h>

/** @p object holds scalars, objects and arrays of objects. No key or string may need quoting. */
void output_yaml(json_t *object);

void output_json(const json_t *value);

#endif
