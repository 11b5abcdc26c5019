/* Memory barriers between the CPU and the NIC, which C11's fences do not cover. */
#ifndef WEFT_PMD_MLX5_BARRIER_H
#define WEFT_PMD_MLX5_BARRIER_H

/* x86-64 keeps ordinary memory in order. On arm64 the NIC is in the outer shareable domain. */
/* NOLINTBEGIN(bugprone-macro-parentheses): an asm template must be a bare string */
#if defined(__x86_64__)
#define MLX5_BARRIER(x86, arm64) __asm__ volatile(x86 ::: "memory")
#elif defined(__aarch64__)
#define MLX5_BARRIER(x86, arm64) __asm__ volatile(arm64 ::: "memory")
#else
#error "the mlx5 driver has barriers for x86-64 and arm64 only"
#endif
/* NOLINTEND(bugprone-macro-parentheses) */

/* Orders WQE stores before the store to the doorbell record. */
#define mlx5_wqe_barrier() MLX5_BARRIER("", "dmb oshst")
/* Orders the load of a CQE's owner bit before loads of its other fields and of its data. */
#define mlx5_cqe_barrier() MLX5_BARRIER("", "dmb oshld")
/* Orders the last use of a CQE or receive buffer before the record that returns it to the NIC. */
#define mlx5_release_barrier() MLX5_BARRIER("", "dmb osh")
/* Needed on both sides of a store to a doorbell register, which is write-combining memory. */
#define mlx5_mmio_barrier() MLX5_BARRIER("sfence", "dsb st")

#endif
