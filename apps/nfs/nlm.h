/*
 * Refusing NFSv3 locks where they cannot work.
 *
 * A client sends its lock requests (NLM) to the host that it mounted, which is the gateway's. If
 * that is the server's host too, the server's lock manager takes them. On any other host, a Linux
 * client would wait for ever for a lock manager to appear, so a thread here answers in its place
 * and the application gets ENOLCK.
 */
#ifndef APPS_NFS_NLM_H
#define APPS_NFS_NLM_H

#include "nfs/options.h"

struct nlm;

/** Sets @p started to NULL if there is nothing to do, or if no port can be had, which is logged. */
int nlm_start(const struct options *options, struct nlm **started, struct weft_error *error);

/** @p nlm may be NULL. */
void nlm_stop(struct nlm *nlm);

#endif
