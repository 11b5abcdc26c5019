/* The runtime folder, where the processes of one host find each other's sockets. */
#ifndef WEFT_BASE_FOLDER_H
#define WEFT_BASE_FOLDER_H

#include <sys/un.h>

#include <weft/weft.h>

#define FOLDER_TEXT sizeof(((struct sockaddr_un *)NULL)->sun_path)
/* A folder leaves room for this much after its own name. */
#define LONGEST_SOCKET_NAME sizeof("/4294967295@shm65535")
#define LONGEST_FOLDER      (FOLDER_TEXT - LONGEST_SOCKET_NAME)

/* Make it if need be. Without @p named it is the default. */
int folder_find(const char *named, char folder[FOLDER_TEXT], struct weft_error *error);

/* Keeps two starting processes from both finding one socket stale. Closing the result unlocks. */
int folder_lock(const char *folder);

#endif
