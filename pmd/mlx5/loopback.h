/* The check that the rings work on this NIC and this libmlx5, before any peer depends on them. */
#ifndef WEFT_PMD_MLX5_LOOPBACK_H
#define WEFT_PMD_MLX5_LOOPBACK_H

#include <weft/weft.h>

/* On the device that has @p address. With zero, on every RDMA device that has an IPv4 address. */
int mlx5_check_loopback(uint32_t address, struct weft_error *error);

#endif
