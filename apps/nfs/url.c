/* Parses and resolves the tcp://, rdma:// and shm:// addresses of the command line. */
#include "common/cli.h"
#include "common/text.h"
#include "nfs/options.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define NFS_PORT 2049U

static const char *const prefixes[] = {
	[SCHEME_TCP] = "tcp://",
	[SCHEME_RDMA] = "rdma://",
	[SCHEME_SHM] = "shm://",
};

static _Noreturn void refuse(const char *option, const char *text)
{
	usage_error(
		"%s '%s' is no address; write it like rdma://192.0.2.1, tcp://server:2049, tcp://[::1] or shm://7",
		option, text);
}

static void parse_shm(struct url *url, const char *number)
{
	const uint64_t value = cli_range("the number after shm://", number, 0, UINT32_MAX);
	char nid[WEFT_NID_TEXT];

	snprintf(nid, sizeof(nid), "%" PRIu64 "@shm", value);
	snprintf(url->text, sizeof(url->text), "%s%" PRIu64, prefixes[SCHEME_SHM], value);
	url->nid = cli_nid(nid);
}

/* Parse HOST[:PORT] into @p url. Returns false if @p text has another form. */
static bool parse_host(struct url *url, const char *text)
{
	const bool brackets = text[0] == '[';
	const size_t length = strcspn(text + brackets, brackets ? "]" : ":/");
	const char *rest = text + brackets + length;

	if (length == 0 || length >= NI_MAXHOST || (brackets && *rest++ != ']') ||
	    (*rest != '\0' && (*rest != ':' || strchr(rest + 1, ':') != NULL)))
		return false;
	memcpy(url->address.host, text + brackets, length);
	/* Only TCP accepts port 0, which makes a listener choose a free port. */
	if (*rest == ':')
		url->address.port = (uint16_t)cli_range("the port", rest + 1,
		                                        url->scheme != SCHEME_TCP, UINT16_MAX);
	snprintf(url->text, sizeof(url->text), "%s%.*s:%u", prefixes[url->scheme],
	         (int)(rest - text), text, url->address.port);
	return true;
}

void url_parse(struct url *url, const char *option, const char *text, uint16_t rdma_port)
{
	*url = (struct url){.address.text = url->text};
	while (strncasecmp(text, prefixes[url->scheme], strlen(prefixes[url->scheme])) != 0) {
		if (++url->scheme == ARRAY_SIZE(prefixes))
			refuse(option, text);
	}
	const char *const rest = text + strlen(prefixes[url->scheme]);

	url->address.port = url->scheme == SCHEME_TCP ? NFS_PORT : rdma_port;
	if (url->scheme == SCHEME_SHM)
		parse_shm(url, rest);
	else if (!parse_host(url, rest))
		refuse(option, text);
}

int url_resolve(struct url *url, struct weft_error *error)
{
	const bool is_tcp = url->scheme == SCHEME_TCP;
	const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV,
	                               .ai_family = is_tcp ? AF_UNSPEC : AF_INET,
	                               .ai_socktype = SOCK_STREAM};
	struct addrinfo *found;
	char host[INET_ADDRSTRLEN];
	char text[WEFT_NID_TEXT];

	if (url->scheme == SCHEME_SHM)
		return 0;
	snprintf(text, sizeof(text), "%u", url->address.port);
	const int rc = getaddrinfo(url->address.host, text, &hints, &found);

	if (rc != 0)
		return explain(error, -EADDRNOTAVAIL, "cannot find the host '%s': %s; give its %s",
		               url->address.host, gai_strerror(rc),
		               is_tcp ? "address" : "IPv4 address");
	memcpy(&url->socket_address, found->ai_addr, found->ai_addrlen);
	url->socket_length = found->ai_addrlen;
	freeaddrinfo(found);
	if (is_tcp)
		return 0;
	inet_ntop(AF_INET, &((struct sockaddr_in *)&url->socket_address)->sin_addr, host,
	          sizeof(host));
	snprintf(text, sizeof(text), "%s@o2ib", host);
	return weft_nid_parse(text, &url->nid, error);
}
