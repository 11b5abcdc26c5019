/* The mlx5 driver: RDMA on ConnectX NICs, with a data path that writes WQEs and reads CQEs. */
#ifndef WEFT_PMD_MLX5_H
#define WEFT_PMD_MLX5_H

#include "pmd/qp.h"

struct rc_datapath;

/* Its open() fails unless the self-check passes. The engine then falls back to the verbs driver. */
extern const struct qp_driver mlx5_driver;

/* Tests pass this to rc_open(), to open a device without the self-check. */
extern const struct rc_datapath mlx5_datapath;

/* Run the self-check on the device with @p address, or on all RDMA devices if that is zero. */
int mlx5_self_check(uint32_t address, struct weft_error *error);

#endif
