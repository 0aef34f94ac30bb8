/* Vector primitives on the vector extensions of GCC and Clang.
 *
 * A vector is one native register: 32 bytes under AVX2, otherwise 16. The macros take either
 * precision, so a kernel is written once. simd.pxd says what each one does.
 */
#ifndef VBCORE_SIMD_H
#define VBCORE_SIMD_H

#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#if defined(__AVX2__)
#define VB_BYTES 32
#define VB_X86(name) _mm256_##name
#else
#define VB_BYTES 16
#define VB_X86(name) _mm_##name
#endif

/* Aligned like their elements, so any array may be read as vectors. */
typedef float vfloat __attribute__((vector_size(VB_BYTES), aligned(4), may_alias));
typedef double vdouble __attribute__((vector_size(VB_BYTES), aligned(8), may_alias));
typedef int32_t vint __attribute__((vector_size(VB_BYTES), aligned(4), may_alias));
typedef int64_t vlong __attribute__((vector_size(VB_BYTES)));

#define VB_INLINE static inline __attribute__((always_inline))
#define VB_ELEMENT(v) __typeof__((v)[0] + 0)
#define VB_BITS(v) __typeof__((v) < (v))
#define VB_MANTISSA(v) (vb_single(v) ? 23 : 52)

#define vb_single(v) (sizeof((v)[0]) == 4)
#define vb_lanes(v) ((int)(VB_BYTES / sizeof((v)[0])))
#define vb_splat(like, x) ((VB_ELEMENT(like))(x) - (__typeof__(like)){0})
#define vb_lane(v, i) ((double)(v)[i])
#define vb_get(p, i) ((double)((const VB_ELEMENT(*(p)) *)(p))[i])
#define vb_put(p, i, x) (((VB_ELEMENT(*(p)) *)(p))[i] = (VB_ELEMENT(*(p)))(x))
#define vb_broadcast(p, i) vb_splat(*(p), ((const VB_ELEMENT(*(p)) *)(p))[i])
#define vb_advance(p, i) ((__typeof__(p))((const VB_ELEMENT(*(p)) *)(p) + (i)))

#define VB_SELECT(mask, yes, no) __extension__({ \
    VB_BITS(yes) mask_ = (mask); \
    (__typeof__(yes))((mask_ & (VB_BITS(yes))(yes)) | (~mask_ & (VB_BITS(yes))(no))); })
#define vb_if_less(a, b, yes, no) VB_SELECT((a) < (b), yes, no)

#if defined(__x86_64__)
#define VB_EITHER(op, a, b) __builtin_choose_expr(vb_single(a), \
    (vfloat)VB_X86(op##_ps)((vfloat)(a), (vfloat)(b)), \
    (vdouble)VB_X86(op##_pd)((vdouble)(a), (vdouble)(b)))
#define vb_max(a, b) VB_EITHER(max, a, b)
#define vb_min(a, b) VB_EITHER(min, a, b)
#else
#define vb_max(a, b) vb_if_less(b, a, a, b)
#define vb_min(a, b) vb_if_less(a, b, a, b)
#endif

/* Adding 1.5 * 2^mantissa rounds to a whole number and leaves it in the low bits. */
#define VB_ROUNDER(v) vb_splat(v, 1.5 * (1LL << VB_MANTISSA(v)))
#define vb_round(v) (((v) + VB_ROUNDER(v)) - VB_ROUNDER(v))
#define vb_scale2(v, n) \
    ((__typeof__(v))((VB_BITS(v))(v) + ((VB_BITS(v))((n) + VB_ROUNDER(v)) << VB_MANTISSA(v))))
#define vb_exponent(v) ((__typeof__(v))((((VB_BITS(v))(v) - (VB_BITS(v))vb_splat(v, 1)) \
    >> VB_MANTISSA(v)) + (VB_BITS(v))VB_ROUNDER(v)) - VB_ROUNDER(v))

#if defined(__clang__)
#define VB_SHUFFLE(index, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define VB_SHUFFLE(index, a, b, ...) __builtin_shuffle(a, b, (index){__VA_ARGS__})
#endif

/* Stage s of a butterfly: VB_LOW and VB_HIGH between them hold each lane of a and b once. */
#if VB_BYTES == 32
VB_INLINE vfloat vb_low_f(vfloat a, vfloat b, int s) {
    return s < 4 ? VB_SHUFFLE(vint, a, b, 0, 2, 8, 10, 4, 6, 12, 14)
                 : VB_SHUFFLE(vint, a, b, 0, 1, 2, 3, 8, 9, 10, 11);
}
VB_INLINE vfloat vb_high_f(vfloat a, vfloat b, int s) {
    return s < 4 ? VB_SHUFFLE(vint, a, b, 1, 3, 9, 11, 5, 7, 13, 15)
                 : VB_SHUFFLE(vint, a, b, 4, 5, 6, 7, 12, 13, 14, 15);
}
VB_INLINE vdouble vb_low_d(vdouble a, vdouble b, int s) {
    return s < 2 ? VB_SHUFFLE(vlong, a, b, 0, 4, 2, 6) : VB_SHUFFLE(vlong, a, b, 0, 1, 4, 5);
}
VB_INLINE vdouble vb_high_d(vdouble a, vdouble b, int s) {
    return s < 2 ? VB_SHUFFLE(vlong, a, b, 1, 5, 3, 7) : VB_SHUFFLE(vlong, a, b, 2, 3, 6, 7);
}
#else
VB_INLINE vfloat vb_low_f(vfloat a, vfloat b, int s) { return VB_SHUFFLE(vint, a, b, 0, 2, 4, 6); }
VB_INLINE vfloat vb_high_f(vfloat a, vfloat b, int s) { return VB_SHUFFLE(vint, a, b, 1, 3, 5, 7); }
VB_INLINE vdouble vb_low_d(vdouble a, vdouble b, int s) { return VB_SHUFFLE(vlong, a, b, 0, 2); }
VB_INLINE vdouble vb_high_d(vdouble a, vdouble b, int s) { return VB_SHUFFLE(vlong, a, b, 1, 3); }
#endif
#define VB_LOW(a, b, s) _Generic((a)[0], float: vb_low_f, double: vb_low_d)(a, b, s)
#define VB_HIGH(a, b, s) _Generic((a)[0], float: vb_high_f, double: vb_high_d)(a, b, s)
#define VB_UNROLL _Pragma("GCC unroll 8")
/* Counts stages, because GCC does not unroll a loop that doubles its variable. */
#define VB_STAGES(v) VB_UNROLL for (int e_ = 0, s_ = 1; \
    e_ < (vb_lanes(v) == 8 ? 3 : vb_lanes(v) / 2); e_++, s_ = 1 << e_)

#define vb_sum_all(v) __extension__({ \
    __typeof__((v) + (v)) t_ = (v); \
    VB_STAGES(t_) \
        t_ = VB_LOW(t_, t_, s_) + VB_HIGH(t_, t_, s_); \
    t_; })
#define vb_sum(v) ((double)vb_sum_all(v)[0])

#define vb_sums(p) __extension__({ \
    VB_STAGES(*(p)) \
        VB_UNROLL for (int i_ = 0; i_ < vb_lanes(*(p)); i_++) if (!(i_ & (2 * s_ - 1))) \
            (p)[i_] = VB_LOW((p)[i_], (p)[i_ + s_], s_) + VB_HIGH((p)[i_], (p)[i_ + s_], s_); \
    (p)[0]; })

#define vb_transpose(p) do { \
    VB_STAGES(*(p)) \
        VB_UNROLL for (int i_ = 0; i_ < vb_lanes(*(p)); i_++) if (!(i_ & s_)) { \
            __typeof__(*(p)) a_ = (p)[i_], b_ = (p)[i_ + s_]; \
            (p)[i_] = VB_LOW(a_, b_, s_); \
            (p)[i_ + s_] = VB_HIGH(a_, b_, s_); \
        } } while (0)

/* Denormal arithmetic is many times slower on x86. */
#if defined(__x86_64__)
VB_INLINE unsigned vb_flush_denormals(void) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);
    return mode;
}
#define vb_restore_denormals(mode) _mm_setcsr(mode)
#else
#define vb_flush_denormals() 0u
#define vb_restore_denormals(mode) ((void)(mode))
#endif

#endif
