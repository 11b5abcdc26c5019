/* Calls and replies in hex, captured between Linux 6.1's NFS client and server on Soft-RoCE. */
#ifndef WEFT_TESTS_NFS_EXCHANGES_H
#define WEFT_TESTS_NFS_EXCHANGES_H

enum exchange_name {
	V3_ACCESS,
	V3_READ,
	V3_WRITE,
	V3_SYMLINK,
	V3_READDIRPLUS,
	V3_GETACL,
	V4_CREATE_SESSION,
	V4_OPEN_NEW,
	V4_OPEN_OLD,
	V4_WRITE,
	V4_READ,
	V4_CLOSE,
	V4_SYMLINK,
	V4_READLINK,
	EXCHANGES,
};

struct nfs_exchange {
	const char *call;
	const char *reply; /* a READ's lacks its 20,001 bytes, which went in a write chunk */
};

extern const struct nfs_exchange exchanges[EXCHANGES];

#endif
