/* What the collapsed sweep needs from C: packed responsibilities, and a barrier for its threads. */
#ifndef VBCORE_COLLAPSED_H
#define VBCORE_COLLAPSED_H

#include <sched.h>

#include "simd.h"

/* Two vectors of whole numbers below 65536, in the low and high halves of 32-bit lanes. */
typedef uint32_t vpair __attribute__((vector_size(VB_BYTES), aligned(4), may_alias));

VB_INLINE vfloat vb_low_half(vpair p) { return __builtin_convertvector((vint)(p & 65535), vfloat); }
VB_INLINE vfloat vb_high_half(vpair p) { return __builtin_convertvector((vint)(p >> 16), vfloat); }

/* Adding 2^23 rounds a float and leaves the whole number in its low bits. */
VB_INLINE vpair vb_pack(vfloat *low, vfloat *high) {
    vfloat a = *low + 0x1p23f, b = *high + 0x1p23f;
    *low = a - 0x1p23f;
    *high = b - 0x1p23f;
    return ((vpair)a & 65535) | (vpair)b << 16;
}

#define vb_read(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)
#define vb_increment(counter) __atomic_fetch_add(counter, 1, __ATOMIC_ACQ_REL)
#define vb_claim(counter, old) \
    (vb_read(counter) == (old) && __sync_bool_compare_and_swap(counter, old, (old) + 1))

#endif
