/* Text to a document. libcyaml loads it; what it cannot say is where a fault or a value stands. */
#ifndef WEFT_CONFIG_SHAPE_H
#define WEFT_CONFIG_SHAPE_H

#include "engine/config/document.h"

/* Free @p document with cyaml_free() and @p schema, also after a failure. It may be NULL. */
int shape_load(struct report *report, const char *text, size_t length,
               const cyaml_schema_value_t **schema, struct document **document);

#endif
