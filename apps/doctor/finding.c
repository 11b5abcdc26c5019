/* Writing down what a check has found. */
#include "common/json.h"
#include "doctor/exam.h"

#include <stdarg.h>
#include <stdio.h>

const char *verdict_name(enum verdict verdict)
{
	static const char *const names[] = {
		[VERDICT_OK] = "ok",
		[VERDICT_WARNING] = "warning",
		[VERDICT_FAILED] = "failed",
	};

	return names[verdict];
}

void finding(struct exam *exam, const char *check, enum verdict verdict, const char *fix,
             const char *format, ...)
{
	struct phrase found;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(found.text, sizeof(found.text), format, arguments);
	va_end(arguments);
	json_t *const entry = json_pack("{ss ss so so*}", "check", check, "status",
	                                verdict_name(verdict), "found", text_json(found.text),
	                                "fix", verdict != VERDICT_OK ? text_json(fix) : NULL);

	exam->out_of_memory |= json_array_append_new(exam->findings, entry) != 0;
	if (verdict == VERDICT_FAILED && exam->first_failure == NULL)
		exam->first_failure = check;
	if (verdict > exam->worst)
		exam->worst = verdict;
}

struct phrase weftd_command(const struct exam *exam, const char *eal, const char *flags)
{
	const char *const config = exam->config;

	return phrase("weftd%s%s%s%s%s%s%s", *eal != '\0' ? " " : "", eal,
	              *eal != '\0' ? " --" : "", config != NULL ? " --config " : "",
	              quoted(config != NULL ? config : "").text, *flags != '\0' ? " " : "", flags);
}
