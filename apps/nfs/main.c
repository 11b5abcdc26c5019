/* weft-nfs: a gateway between NFS over RDMA and NFS over TCP. */
#include "common/cli.h"
#include "common/text.h"

#include <stdlib.h>

int main(int argc, char **argv)
{
	cli_begin(&argc, &argv, "Usage: weft-nfs [EAL-ARGUMENTS --] --listen URL --server URL\n");
	say("this build relays nothing yet; use a later one");
	return EXIT_FAILURE;
}
