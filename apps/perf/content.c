/* Produces the bytes of a verified run, from --data or a pattern, and writes --output. */
#include "perf/content.h"

#include "common/text.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

/* An odd multiplier, so that no two 64-bit words of the pattern are equal. */
#define PATTERN_STEP UINT64_C(0x9e3779b97f4a7c15)

static int cannot_read(const struct content *content, int cause, struct weft_error *error)
{
	return explain(error, -cause, "cannot read --data '%s': %s; name a readable file",
	               content->data_path, strerror(cause));
}

static int cannot_write(const struct content *content, int cause, struct weft_error *error)
{
	return path_unwritable("--output", content->output_path, cause, error);
}

static int check_data(const struct content *content, const struct options *options,
                      struct weft_error *error)
{
	struct stat data;

	if (fstat(fileno(content->data), &data) != 0)
		return cannot_read(content, errno, error);
	if (S_ISDIR(data.st_mode))
		return cannot_read(content, EISDIR, error);
	if (options->sweep && fseeko(content->data, 0, SEEK_SET) != 0)
		return explain(error, -ESPIPE,
		               "--all reads --data '%s' once for each size; name a regular file",
		               content->data_path);
	return 0;
}

int content_open(struct content *content, const struct options *options, struct weft_error *error)
{
	*content = (struct content){.data_path = options->data_path,
	                            .output_path = options->output_path};
	if (content->data_path == NULL)
		return 0;
	content->data = fopen(content->data_path, "rbe");
	if (content->data == NULL)
		return cannot_read(content, errno, error);

	const int rc = check_data(content, options, error);

	if (rc < 0)
		content_close(content);
	return rc;
}

void content_close(struct content *content)
{
	if (content->data != NULL)
		fclose(content->data);
	content->data = NULL;
}

int content_begin(struct content *content, struct weft_error *error)
{
	if (content->data != NULL && content->produced > 0 &&
	    fseeko(content->data, 0, SEEK_SET) != 0)
		return cannot_read(content, errno, error);
	if (content->output_path == NULL)
		return 0;
	content->output = fopen(content->output_path, "wbe");
	return content->output == NULL ? cannot_write(content, errno, error) : 0;
}

static void write_pattern(struct content *content, uint8_t *bytes, uint64_t length)
{
	uint64_t count = content->produced;
	uint64_t word;

	for (; length >= sizeof(word); bytes += sizeof(word), length -= sizeof(word)) {
		word = ++count * PATTERN_STEP;
		memcpy(bytes, &word, sizeof(word));
	}
	word = ++count * PATTERN_STEP;
	memcpy(bytes, &word, length);
	content->produced = count;
}

int64_t content_next(struct content *content, uint8_t *bytes, uint64_t length,
                     struct weft_error *error)
{
	if (content->data == NULL) {
		write_pattern(content, bytes, length);
		return (int64_t)length;
	}
	const size_t got = fread(bytes, 1, length, content->data);

	content->produced += got;
	return ferror(content->data) ? cannot_read(content, errno, error) : (int64_t)got;
}

int content_save(struct content *content, const uint8_t *bytes, uint64_t length,
                 struct weft_error *error)
{
	if (content->output != NULL && fwrite(bytes, 1, length, content->output) != length)
		return cannot_write(content, errno, error);
	return 0;
}

int content_end(struct content *content, struct weft_error *error)
{
	FILE *const output = content->output;

	content->output = NULL;
	return output != NULL && fclose(output) != 0 ? cannot_write(content, errno, error) : 0;
}
