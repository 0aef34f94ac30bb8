# Vector primitives. Cython takes vfloat and vdouble for scalars, so + - * / pass through to C,
# where they act on every lane. Write a kernel once, on the fused type `vector`, and cast arrays
# to `vector*`. Build constants with splat: Cython types `x * 0.1` as a double.
# These are macros: pass plain variables where an argument is costly.

cdef extern from "simd.h" nogil:
    ctypedef float vfloat
    ctypedef double vdouble

    const int VECTOR_BYTES "VB_BYTES"

ctypedef fused vector:
    vfloat
    vdouble

ctypedef fused real:
    float
    double

cdef enum:
    MAX_LANES = 8

cdef extern from "simd.h" nogil:
    """
    /* Cython prefixes the C name of each specialisation, but one macro serves both. */
    #define __pyx_fuse_0(name) name
    #define __pyx_fuse_1(name) name
    """
    # Only the type of `like` is used; it is never read.
    int lanes "(vb_lanes)"(vector like)
    vector splat "(vb_splat)"(vector like, double x)
    double lane "(vb_lane)"(vector v, int i)

    # These index an array of vectors by element.
    double get "(vb_get)"(const vector* array, Py_ssize_t i)
    void put "(vb_put)"(vector* array, Py_ssize_t i, double x)
    vector broadcast "(vb_broadcast)"(const vector* array, Py_ssize_t i)
    vector* advance "(vb_advance)"(const vector* array, Py_ssize_t i)

    vector if_less "(vb_if_less)"(vector a, vector b, vector yes, vector no)
    # Both give b where either is NaN.
    vector vmax "(vb_max)"(vector a, vector b)
    vector vmin "(vb_min)"(vector a, vector b)

    # The nearest whole number; v * 2**n for whole n; floor(log2(v)). Normal numbers only.
    vector vround "(vb_round)"(vector v)
    vector scale2 "(vb_scale2)"(vector v, vector n)
    vector exponent "(vb_exponent)"(vector v)

    # The sum of the lanes: as a number, or in every lane.
    double vsum "(vb_sum)"(vector v)
    vector sum_all "(vb_sum_all)"(vector v)
    # On a square of `lanes` vectors, which they overwrite. Lane i of `sums` is vsum(square[i]).
    vector sums "(vb_sums)"(vector* square)
    void transpose "(vb_transpose)"(vector* square)

    unsigned flush_denormals "vb_flush_denormals"()
    void restore_denormals "vb_restore_denormals"(unsigned mode)


cdef inline vector load_part(const vector* source, Py_ssize_t n, double fill) noexcept nogil:
    """The first n elements, then `fill`. Reads nothing past them."""
    cdef vector v = splat(source[0], fill)
    cdef int i
    if n >= lanes(v):
        return source[0]
    for i in range(n):
        put(&v, i, get(source, i))
    return v


cdef inline void store_part(vector* target, Py_ssize_t n, vector v) noexcept nogil:
    """Write the first n lanes, or all if there are fewer."""
    cdef int i
    if n >= lanes(v):
        target[0] = v
    else:
        for i in range(n):
            put(target, i, lane(v, i))


cdef inline Py_ssize_t vectors_for(vector like, Py_ssize_t n) noexcept nogil:
    """How many vectors hold n elements."""
    return (n + lanes(like) - 1) // lanes(like)
