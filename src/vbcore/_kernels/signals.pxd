from cpython.exc cimport PyErr_CheckSignals


cdef inline int heed_signals(Py_ssize_t n_passes, Py_ssize_t vectors_per_pass) except -1 nogil:
    """Call after each pass of a search, to let Ctrl-C through every few milliseconds."""
    cdef size_t work = vectors_per_pass + 100
    if n_passes * work % (1 << 22) < work:
        with gil:
            PyErr_CheckSignals()
    return 0
