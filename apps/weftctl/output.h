/* An answer on standard output: YAML for people, or JSON. finish_output() notices a failed write.
 */
#ifndef APPS_WEFTCTL_OUTPUT_H
#define APPS_WEFTCTL_OUTPUT_H

#include <jansson.h>
#include <stdbool.h>

/* False means no memory. */
bool output_yaml(json_t *value);
bool output_json(const json_t *value);

/** The same values as JSON; NULL if there is no memory. The text is of weft's own making. */
json_t *json_of_yaml(const char *text);

#endif
