/* Produces the bytes of a verified run, from --data or a pattern, and writes --output. */
#include "perf/content.h"

#include "common/text.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

/* An odd multiplier, so that no two 64-bit words of the pattern are equal. */
#define PATTERN_STEP UINT64_C(0x9e3779b97f4a7c15)

static void cannot_read(struct content *content, int cause)
{
	content->failed = true;
	explain(&content->error, 0, "cannot read --data '%s': %s; name a readable file",
	        content->data_path, strerror(cause));
}

static void cannot_write(struct content *content)
{
	if (!content->failed)
		path_unwritable("--output", content->output_path, errno, &content->error);
	content->failed = true;
}

void content_open(struct content *content, const struct options *options)
{
	struct stat data;

	*content = (struct content){.data_path = options->data_path,
	                            .output_path = options->output_path};
	if (content->data_path == NULL)
		return;
	content->data = fopen(content->data_path, "rbe");
	if (content->data == NULL || fstat(fileno(content->data), &data) != 0) {
		cannot_read(content, errno);
	} else if (S_ISDIR(data.st_mode)) {
		cannot_read(content, EISDIR);
	} else if (options->sweep && fseeko(content->data, 0, SEEK_SET) != 0) {
		content->failed = true;
		explain(&content->error, 0,
		        "--all reads --data '%s' once for each size; name a regular file",
		        content->data_path);
	}
}

void content_close(struct content *content)
{
	if (content->data != NULL)
		fclose(content->data);
}

void content_begin(struct content *content)
{
	if (content->data != NULL && content->produced > 0 &&
	    fseeko(content->data, 0, SEEK_SET) != 0)
		cannot_read(content, errno);
	if (content->failed || content->output_path == NULL)
		return;
	content->output = fopen(content->output_path, "wbe");
	if (content->output == NULL)
		cannot_write(content);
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

uint64_t content_next(struct content *content, uint8_t *bytes, uint64_t length)
{
	if (content->data == NULL) {
		write_pattern(content, bytes, length);
		return length;
	}
	const size_t got = fread(bytes, 1, length, content->data);

	content->produced += got;
	if (ferror(content->data))
		cannot_read(content, errno);
	return content->failed ? 0 : got;
}

void content_save(struct content *content, const uint8_t *bytes, uint64_t length)
{
	if (content->output != NULL && fwrite(bytes, 1, length, content->output) != length)
		cannot_write(content);
}

void content_end(struct content *content)
{
	if (content->output != NULL && fclose(content->output) != 0)
		cannot_write(content);
	content->output = NULL;
}
