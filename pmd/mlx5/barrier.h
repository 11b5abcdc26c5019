/* Ordering between this core and the NIC, which is outside what C11's fences promise. */
#ifndef WEFT_PMD_MLX5_BARRIER_H
#define WEFT_PMD_MLX5_BARRIER_H

#if defined(__x86_64__)
/* Ordinary memory keeps these orders by itself, so only the compiler needs telling. */
#define MLX5_FENCE_STORES    ""
#define MLX5_FENCE_LOADS     ""
#define MLX5_FENCE_HAND_BACK ""
#define MLX5_FENCE_REGISTER  "sfence"
#elif defined(__aarch64__)
/* A device is in the outer shareable domain. */
#define MLX5_FENCE_STORES    "dmb oshst"
#define MLX5_FENCE_LOADS     "dmb oshld"
#define MLX5_FENCE_HAND_BACK "dmb osh"
#define MLX5_FENCE_REGISTER  "dsb st"
#else
#error "the mlx5 driver has barriers for x86-64 and arm64 only"
#endif

/* Between writing WQEs and the doorbell record that announces them. */
static inline void mlx5_before_announcing(void)
{
	__asm__ volatile(MLX5_FENCE_STORES ::: "memory");
}

/* Between seeing a CQE's owner bit and reading the rest of it, or the data that it reports. */
static inline void mlx5_after_owning(void)
{
	__asm__ volatile(MLX5_FENCE_LOADS ::: "memory");
}

/* Between the last use of a CQE or a receive buffer and the record that lets the NIC reuse it. */
static inline void mlx5_before_handing_back(void)
{
	__asm__ volatile(MLX5_FENCE_HAND_BACK ::: "memory");
}

/* On each side of a store to a register, which is write-combining memory. */
static inline void mlx5_around_register(void)
{
	__asm__ volatile(MLX5_FENCE_REGISTER ::: "memory");
}

#endif
