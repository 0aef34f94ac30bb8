# Minimises y' M y / 2 - b . y over y >= 0, by Lawson and Hanson's active-set method.
# Variables enter one at a time, so the cost follows the size of the answer, not of M.

from libc.math cimport sqrt


cdef struct Program:
    double* matrix  # M, symmetric
    double* target  # b
    double* solution
    double* trial
    double* factor  # Cholesky's, of the free variables' part of M
    Py_ssize_t* free
    char* is_barred  # from entering: free already, or of no use


cdef inline bint extend_factor(Program* program, Py_ssize_t m, Py_ssize_t i) noexcept nogil:
    """Add row i to the factor. Says whether its pivot was positive."""
    cdef double* row = program.factor + i * m
    cdef double value
    cdef Py_ssize_t j, k
    for j in range(i + 1):
        value = program.matrix[program.free[i] * m + program.free[j]]
        for k in range(j):
            value -= row[k] * program.factor[j * m + k]
        row[j] = value / program.factor[j * m + j] if j < i else sqrt(value)
    return row[i] > 0


cdef inline void solve_free(Program* program, Py_ssize_t m, Py_ssize_t n_free) noexcept nogil:
    """Set `trial` to the minimum over the free variables, signs ignored."""
    cdef double* x = program.trial
    cdef double value
    cdef Py_ssize_t i, j
    for i in range(n_free):
        value = program.target[program.free[i]]
        for j in range(i):
            value -= program.factor[i * m + j] * x[j]
        x[i] = value / program.factor[i * m + i]
    for i in range(n_free - 1, -1, -1):
        value = x[i] = x[i] / program.factor[i * m + i]
        for j in range(i):
            x[j] -= program.factor[i * m + j] * value


cdef inline Py_ssize_t most_wanted(Program* program, Py_ssize_t m, Py_ssize_t n) noexcept nogil:
    """The variable that may enter with the steepest slope, or -1, when n are free."""
    cdef double* slopes = program.trial
    cdef double value, steepest = 1e-15
    cdef Py_ssize_t i, j, best = -1
    for j in range(m):
        slopes[j] = program.target[j]
    for i in range(n):
        value = program.solution[program.free[i]]
        for j in range(m):
            slopes[j] -= value * program.matrix[program.free[i] * m + j]
    for j in range(m):
        if slopes[j] > steepest and not program.is_barred[j]:
            best, steepest = j, slopes[j]
    return best


cdef inline void solve_program(Program* program, Py_ssize_t m) noexcept nogil:
    cdef double* y = program.solution
    cdef double* trial = program.trial
    cdef Py_ssize_t* free = program.free
    cdef Py_ssize_t i, entering, leaving, n_free = 0
    cdef double length, reach
    for i in range(m):
        y[i], program.is_barred[i] = 0, False
    for _ in range(5 * m + 20):
        entering = most_wanted(program, m, n_free)
        if entering < 0:
            return
        free[n_free], program.is_barred[entering] = entering, True
        if not extend_factor(program, m, n_free):
            continue
        solve_free(program, m, n_free + 1)
        if not trial[n_free] > 0:
            continue
        n_free += 1
        while True:
            length, leaving = 1, -1
            for i in range(n_free):
                if trial[i] < 0:
                    reach = y[free[i]] / (y[free[i]] - trial[i])
                    if reach <= length:
                        length, leaving = reach, i
            for i in range(n_free):
                y[free[i]] = max(y[free[i]] + length * (trial[i] - y[free[i]]), 0)
            if leaving < 0:
                break
            y[free[leaving]], program.is_barred[free[leaving]] = 0, False
            n_free -= 1
            for i in range(leaving, n_free):
                free[i] = free[i + 1]
                extend_factor(program, m, i)
            solve_free(program, m, n_free)
