"""The functions of vecmath.pxd, over arrays."""

from simd cimport lanes, load_part, real, splat, store_part, vdouble, vector, vectors_for, vfloat
from vecmath cimport vdigamma, vexp, vexp_digamma, vlgamma, vlog, vlog1p

cdef enum Function:
    EXP, LOG, LOG1P, DIGAMMA, EXP_DIGAMMA, LGAMMA

FUNCTIONS = {
    "exp": EXP, "log": LOG, "log1p": LOG1P,
    "digamma": DIGAMMA, "exp_digamma": EXP_DIGAMMA, "lgamma": LGAMMA,
}


cdef void map_array(Function function, const vector* x, vector* out, Py_ssize_t n) noexcept nogil:
    cdef vector v
    cdef Py_ssize_t i, left
    for i in range(vectors_for(splat(x[0], 0), n)):
        left = n - i * lanes(x[0])
        v = load_part(x + i, left, 1)
        if function == EXP:
            v = vexp(v)
        elif function == LOG:
            v = vlog(v)
        elif function == LOG1P:
            v = vlog1p(v)
        elif function == DIGAMMA:
            v = vdigamma(v)
        elif function == EXP_DIGAMMA:
            v = vexp_digamma(v)
        else:
            v = vlgamma(v)
        store_part(out + i, left, v)


cdef inline void map_reals(
    Function function, const real* x, real* out, Py_ssize_t n
) noexcept nogil:
    if real is float:
        map_array(function, <const vfloat*>x, <vfloat*>out, n)
    else:
        map_array(function, <const vdouble*>x, <vdouble*>out, n)


def apply(str name, const real[::1] x, real[::1] out):
    """Set out to the named function of x. They may be the same array."""
    cdef Function function = FUNCTIONS[name]
    with nogil:
        map_reals(function, &x[0], &out[0], x.shape[0])


def dirichlet_expectation(const real[:, ::1] a, real[:, ::1] out):
    """Set each row of out to E log w, for w ~ Dirichlet(that row of a)."""
    cdef Py_ssize_t first, row, k, n_rows, width = a.shape[1]
    cdef real[64] totals
    cdef double total
    with nogil:
        for first in range(0, a.shape[0], 64):
            n_rows = min(64, a.shape[0] - first)
            for row in range(n_rows):
                total = 0
                for k in range(width):
                    total += a[first + row, k]
                totals[row] = <real>total
            map_reals(DIGAMMA, &totals[0], &totals[0], n_rows)
            map_reals(DIGAMMA, &a[first, 0], &out[first, 0], n_rows * width)
            for row in range(n_rows):
                for k in range(width):
                    out[first + row, k] -= totals[row]
