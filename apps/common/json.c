/* Turns messages into JSON strings. */
#include "common/json.h"

#include "common/text.h"

#include <ctype.h>

json_t *text_json(const char *text)
{
	json_t *const valid = json_string(text);
	struct weft_error ascii;

	if (valid != NULL)
		return valid;
	explain(&ascii, 0, "%s", text);
	for (char *c = ascii.text; *c != '\0'; c++) {
		if (!isascii(*c))
			*c = '?';
	}
	return json_string(ascii.text);
}
