/*
 * How weft nodes recognise each other on networks that Lustre kernels use too. A kernel's
 * incarnation is a time in microseconds, so its top four bits are zero. weft puts a mark there. A
 * process that only initiates puts its PID below the mark, because o2iblnd's hello has no PID.
 */
#ifndef WEFT_LINK_WIRE_INCARNATION_H
#define WEFT_LINK_WIRE_INCARNATION_H

#include "engine/link/wire/lnet.h"

#define INCARNATION_MARK_SHIFT     60U
#define INCARNATION_MARK_LISTENER  UINT64_C(0xd)
#define INCARNATION_MARK_INITIATOR UINT64_C(0xe)

/* The marked incarnation of a weft process that has @p pid and started at @p stamp_ns. */
static inline uint64_t incarnation_marked(uint32_t pid, uint64_t stamp_ns)
{
	if (pid & WEFT_PID_INITIATOR)
		return INCARNATION_MARK_INITIATOR << INCARNATION_MARK_SHIFT |
		       (uint64_t)(pid & PID_BITS) << 32 | (uint32_t)stamp_ns;
	return INCARNATION_MARK_LISTENER << INCARNATION_MARK_SHIFT |
	       stamp_ns % (UINT64_C(1) << INCARNATION_MARK_SHIFT);
}

/* Whether @p incarnation has one of weft's marks. */
static inline bool incarnation_is_marked(uint64_t incarnation)
{
	const uint64_t mark = incarnation >> INCARNATION_MARK_SHIFT;

	return mark == INCARNATION_MARK_LISTENER || mark == INCARNATION_MARK_INITIATOR;
}

/* The PID of the process that has @p incarnation. */
static inline uint32_t incarnation_pid(uint64_t incarnation)
{
	return incarnation >> INCARNATION_MARK_SHIFT == INCARNATION_MARK_INITIATOR
	               ? WEFT_PID_INITIATOR | ((uint32_t)(incarnation >> 32) & PID_BITS)
	               : WEFT_PID_LISTENER;
}

#endif
