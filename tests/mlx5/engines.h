/* Two connected engines with the mlx5 driver, on the queue model and the mock, for one thread. */
#ifndef WEFT_TESTS_MLX5_ENGINES_H
#define WEFT_TESTS_MLX5_ENGINES_H

#include <stdbool.h>

#include <weft/weft.h>

struct side {
	struct weft_engine *engine;
	struct weft_worker *worker;
	struct weft_nid nid;
	uint64_t events; /* of PUTs, until the handler is replaced */
};

/* Ends the process unless @p condition holds. */
void require(bool condition, const char *problem);

/* The sender then holds all of its credits, and only card_step() drives the model. */
void engines_open(struct side *sender, struct side *receiver);
void engines_close(const struct side *sender, const struct side *receiver);

#endif
