/*
 * Makes any verbs device look like a ConnectX. It stands in for libmlx5, linked ahead of it or
 * preloaded. A queue that mlx5dv_init_obj() is asked about gets the queue model's rings. Its WQEs
 * then become ordinary verbs on the device underneath, and that device's completions become CQEs.
 *
 * A thread does this in the background, unless a test takes over.
 */
#ifndef WEFT_TESTS_MLX5_CARD_H
#define WEFT_TESTS_MLX5_CARD_H

#include <stdbool.h>
#include <stdint.h>

enum card_defect {
	CARD_SOUND,
	CARD_FOREIGN,  /* reports that it is not an mlx5 device */
	CARD_DEAF,     /* ignores doorbells */
	CARD_GARBLING, /* changes a byte of inline data */
};

struct card_settings {
	bool stepped;          /* only card_step() runs the model; call it after each doorbell */
	bool wide_cqes;        /* use 128-byte CQEs */
	bool shared_registers; /* one doorbell register per CQ; ring it once per step */
	uint32_t late_percent; /* the chance, at each step, that a WQE is left waiting */
	enum card_defect defect;
};

struct card_counters {
	uint64_t doorbells;
	uint64_t blueflames;
	uint64_t sends;
	uint64_t inline_sends;
	uint64_t writes;
	uint64_t receives;
	uint64_t events;
};

void card_configure(const struct card_settings *settings);
void card_step(void);
struct card_counters card_count(void);

#endif
