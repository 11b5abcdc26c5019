/* RDMA on ConnectX NICs, with a data path that writes WQEs and reads CQEs itself. */
#ifndef WEFT_PMD_MLX5_H
#define WEFT_PMD_MLX5_H

#include "pmd/qp.h"

struct rc_path;

/* Its open() fails unless a loopback works. The verbs driver then takes the same settings. */
extern const struct qp_driver mlx5_driver;

/* For rc_open(), which leaves the loopback out. */
extern const struct rc_path mlx5_path;

#endif
