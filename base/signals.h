/* Blocking the application's signals on a thread, and letting those in that arrived meanwhile. */
#ifndef WEFT_BASE_SIGNALS_H
#define WEFT_BASE_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

/* Block every signal except those that report a fault, and store the old mask in @p before. */
void signals_block(sigset_t *before);

/* Run the handlers of the pending signals that @p mask does not block. Returns whether any ran. */
bool signals_handle_pending(const sigset_t *mask);

#endif
