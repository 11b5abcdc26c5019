/* What the gateway knows of NFS's procedures and operations. shape.h explains the shapes. */
#ifndef APPS_NFS_OPERATIONS_H
#define APPS_NFS_OPERATIONS_H

#include <stdint.h>

struct operation {
	const char *arguments; /* NULL: it is not known, and nor is the length of its result */
	const char *result;    /* after a status of success; NULL: it is not known */
	uint32_t most; /* the longest result after any status, less what the arguments ask for */
};

/* None of them returns NULL. The shapes of version 3 go only as far as is of use. */
const struct operation *nfs3_procedure(uint32_t number);
const struct operation *nfsacl3_procedure(uint32_t number);
const struct operation *nfs4_operation(uint32_t number);

#endif
