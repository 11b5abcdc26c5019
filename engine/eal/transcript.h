/* Keeps EAL's log off the host's standard error, and remembers why a start failed. */
#ifndef WEFT_EAL_TRANSCRIPT_H
#define WEFT_EAL_TRANSCRIPT_H

#include <stdbool.h>

#include <weft/weft.h>

/*
 * Take over EAL's log. It still reaches a stream that the host chose, and with @p wanted, wherever
 * it would have gone. False if there is no memory.
 */
bool transcript_begin(bool wanted);

/* EAL's first error since then, or an empty line. Later lines stay as silent as they were. */
void transcript_end(struct weft_error *first_error);

#endif
