/* Draws the results against message size as an SVG file, for --plot. */
#include "perf/report.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define WIDTH  880
#define HEIGHT 500
#define LEFT   110.0 /* the edges of the plotting area */
#define RIGHT  840.0
#define TOP    100.0
#define BOTTOM 430.0

#define MAX_SIZE_LABELS 12U
#define INK             "#1f2933"
#define MUTED           "#616e7c"
#define GRID            "#e4e7eb"

enum quantity {
	QUANTITY_TIME,
	QUANTITY_MESSAGES,
	QUANTITY_BYTES
};

/* The vertical axis. It is logarithmic for times, and linear from zero for rates. */
struct axis {
	enum quantity quantity;
	double low;
	double step;
	uint32_t steps;
};

struct plot {
	FILE *file;
	const struct options *options;
	const struct result *results;
	uint32_t count;
	uint32_t series_count;
	struct axis axis;
};

static const struct {
	const char *name; /* shown in the legend, which only a plot of times has */
	const char *colour;
} series[] = {{"median", "#0b69a3"}, {"99th percentile", "#de6b1f"}};

static double value_at(const struct plot *plot, uint32_t line, uint32_t index)
{
	const struct result *const result = &plot->results[index];
	const struct summary *const ns =
		plot->options->rate != 0 ? &result->response_ns : &result->half_rtt_ns;

	if (plot->axis.quantity == QUANTITY_TIME)
		return line == 0 ? ns->p50 : ns->p99;
	return plot->axis.quantity == QUANTITY_MESSAGES ? result->msgs_per_s : result->bytes_per_s;
}

static double on_axis(const struct axis *axis, double value)
{
	return axis->quantity == QUANTITY_TIME ? log10(fmax(value, 1)) : value;
}

static const char *format_value(const struct axis *axis, double value, char text[QUANTITY_TEXT])
{
	if (axis->quantity == QUANTITY_TIME)
		return format_time(value, text);
	return format_decimal(value, axis->quantity == QUANTITY_MESSAGES ? "msg/s" : "B/s", text);
}

static void fit_axis(struct plot *plot)
{
	struct axis *const axis = &plot->axis;
	double least = INFINITY;
	double most = 1;

	for (uint32_t line = 0; line < plot->series_count; line++) {
		for (uint32_t i = 0; i < plot->count; i++) {
			least = fmin(least, on_axis(axis, value_at(plot, line, i)));
			most = fmax(most, on_axis(axis, value_at(plot, line, i)));
		}
	}
	if (axis->quantity == QUANTITY_TIME) {
		axis->low = floor(least);
		axis->step = 1;
	} else {
		/*
		 * Choose a step of 1, 2 or 5 times a power of ten that gives three to seven steps.
		 */
		const double decade = pow(10, floor(log10(most)));
		const double leading = most / decade;

		axis->step = decade * (leading < 1.4   ? 0.2
		                       : leading < 3.5 ? 0.5
		                       : leading < 7   ? 1
		                                       : 2);
	}
	axis->steps = (uint32_t)floor((most - axis->low) / axis->step) + 1;
}

static double x_of(const struct plot *plot, uint32_t index)
{
	return LEFT + (RIGHT - LEFT) * (index + 0.5) / plot->count;
}

static double y_of(const struct axis *axis, double value)
{
	return BOTTOM -
	       (BOTTOM - TOP) * (on_axis(axis, value) - axis->low) / (axis->step * axis->steps);
}

static void write_escaped(FILE *file, const char *text)
{
	for (; *text != '\0'; text++) {
		if (strchr("<>&\"'", *text) != NULL)
			fprintf(file, "&#%d;", *text);
		else
			fputc(*text >= ' ' && *text <= '~' ? *text : '?', file);
	}
}

static void draw_text(FILE *file, double x, double y, const char *attributes, const char *text)
{
	fprintf(file, "<text x='%.1f' y='%.1f' %s>", x, y, attributes);
	write_escaped(file, text);
	fputs("</text>\n", file);
}

static void draw_line(FILE *file, double x1, double y1, double x2, double y2, const char *colour)
{
	fprintf(file, "<path d='M%.1f %.1fL%.1f %.1f' stroke='%s'/>\n", x1, y1, x2, y2, colour);
}

static const char *axis_title(const struct plot *plot)
{
	if (plot->axis.quantity == QUANTITY_MESSAGES)
		return "Messages delivered a second";
	if (plot->axis.quantity == QUANTITY_BYTES)
		return "Bytes delivered a second";
	return plot->options->rate != 0 ? "Time from due to answered" : "Half round trip";
}

static void draw_titles(const struct plot *plot)
{
	char text[DESCRIPTION_TEXT];

	fputs("<title>", plot->file);
	write_escaped(plot->file, describe_test(plot->options, plot->results, text));
	fputs("</title>\n<rect width='100%' height='100%' fill='white'/>\n", plot->file);
	draw_text(plot->file, 28, 36, "font-size='20' font-weight='bold' fill='" INK "'", text);
	draw_text(plot->file, 28, 57, "", describe_setting(plot->options, plot->results, text));
	draw_text(plot->file, LEFT, TOP - 12, "font-weight='bold'", axis_title(plot));
	draw_text(plot->file, (LEFT + RIGHT) / 2, BOTTOM + 48,
	          "font-weight='bold' text-anchor='middle'", "Message size");
}

static void draw_axes(const struct plot *plot)
{
	const struct axis *const axis = &plot->axis;
	const uint32_t label_every = (plot->count + MAX_SIZE_LABELS - 1) / MAX_SIZE_LABELS;
	char text[QUANTITY_TEXT];

	for (uint32_t i = 0; i <= axis->steps; i++) {
		const double mark = axis->low + i * axis->step;
		const double value = axis->quantity == QUANTITY_TIME ? pow(10, mark) : mark;
		const double y = y_of(axis, value);

		draw_line(plot->file, LEFT, y, RIGHT, y, i == 0 ? MUTED : GRID);
		draw_text(plot->file, LEFT - 10, y + 4, "text-anchor='end'",
		          format_value(axis, value, text));
	}
	for (uint32_t i = 0; i < plot->count; i += label_every) {
		const double x = x_of(plot, i);

		draw_line(plot->file, x, BOTTOM, x, BOTTOM + 5, MUTED);
		draw_text(plot->file, x, BOTTOM + 21, "text-anchor='middle'",
		          format_size(plot->results[i].size, text));
	}
}

static void draw_series(const struct plot *plot, uint32_t line)
{
	FILE *const file = plot->file;
	const char *const colour = series[line].colour;
	char text[QUANTITY_TEXT];

	fprintf(file, "<polyline fill='none' stroke='%s' stroke-width='2' points='", colour);
	for (uint32_t i = 0; i < plot->count; i++)
		fprintf(file, "%.1f,%.1f ", x_of(plot, i),
		        y_of(&plot->axis, value_at(plot, line, i)));
	fputs("'/>\n", file);
	for (uint32_t i = 0; i < plot->count; i++) {
		const double value = value_at(plot, line, i);

		fprintf(file, "<circle cx='%.1f' cy='%.1f' r='3.5' fill='%s'><title>",
		        x_of(plot, i), y_of(&plot->axis, value), colour);
		write_escaped(file, format_size(plot->results[i].size, text));
		fputs(": ", file);
		write_escaped(file, format_value(&plot->axis, value, text));
		fputs("</title></circle>\n", file);
	}
	if (plot->series_count > 1) {
		const double x = RIGHT - 200 + 85 * line;

		fprintf(file, "<rect x='%.1f' y='%.1f' width='14' height='4' fill='%s'/>\n", x,
		        TOP - 18, colour);
		draw_text(file, x + 19, TOP - 12, "", series[line].name);
	}
}

int plot_write(const struct options *options, const struct result *results, uint32_t count,
               struct weft_error *error)
{
	struct plot plot = {
		.file = fopen(options->plot_path, "we"),
		.options = options,
		.results = results,
		.count = count,
		.series_count = wants_samples(options) ? ARRAY_SIZE(series) : 1,
	};

	if (plot.file == NULL)
		return path_unwritable("--plot", options->plot_path, errno, error);
	if (!wants_samples(options))
		plot.axis.quantity =
			options->test == TEST_RATE ? QUANTITY_MESSAGES : QUANTITY_BYTES;
	fit_axis(&plot);

	fprintf(plot.file,
	        "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d'"
	        " font-family='sans-serif' font-size='12' fill='" MUTED "'>\n",
	        WIDTH, HEIGHT, WIDTH, HEIGHT);
	draw_titles(&plot);
	draw_axes(&plot);
	for (uint32_t line = plot.series_count; line > 0; line--)
		draw_series(&plot, line - 1);
	fputs("</svg>\n", plot.file);

	const bool written = !ferror(plot.file);

	return fclose(plot.file) == 0 && written
	               ? 0
	               : path_unwritable("--plot", options->plot_path, errno, error);
}
