/* Two connected engines with the mlx5 driver, on the queue model and the mock, for one thread. */
#ifndef WEFT_TESTS_MLX5_ENGINES_H
#define WEFT_TESTS_MLX5_ENGINES_H

#include <stdbool.h>

#include <weft/weft.h>

struct side {
	struct weft_engine *engine;
	struct weft_worker *worker;
	struct weft_nid nid;
	uint64_t events; /* PUT events counted by the default handler */
};

/* Ends the process unless @p condition holds. */
void require(bool condition, const char *problem);

/*
 * Connect two engines. Afterwards the sender has all its credits, and card_step() drives the NIC.
 */
void engines_open(struct side *sender, struct side *receiver);
void engines_close(const struct side *sender, const struct side *receiver);

#endif
