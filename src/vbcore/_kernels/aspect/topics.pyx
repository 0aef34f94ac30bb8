"""The word side of the aspect model: the topic update, and the likelihood of held-out words."""

import numpy as np

from libc.math cimport INFINITY, exp, floor, log
from libc.stdint cimport int64_t, uint64_t

from responsibilities cimport likelihood, share_word
from simd cimport (
    VECTOR_BYTES, flush_denormals, lane, real, restore_denormals, splat, vdouble, vfloat
)
from vecmath cimport vdigamma


cdef void share_word_in_logs(
    const real* topics, const real* posterior, Py_ssize_t stride, double count, real* shares
) noexcept nogil:
    """`share_word`, slowly, for weights exp(digamma(posterior)) that underflowed."""
    cdef double top = -INFINITY, total = 0
    cdef Py_ssize_t k
    for k in range(stride):
        shares[k] = log(topics[k]) + lane(vdigamma(splat((<vdouble*>NULL)[0], posterior[k])), 0)
        top = max(top, shares[k])
    for k in range(stride):
        shares[k] = exp(shares[k] - top)
        total += shares[k]
    for k in range(stride):
        shares[k] *= count / total


def add_expected_counts(
    const int64_t[::1] indptr, const int[::1] words, const double[::1] counts,
    const real[:, ::1] topics, const real[:, ::1] weights, const real[:, ::1] posteriors,
    double[:, ::1] expected, int first_word, int last_word,
):
    """Add each count, shared by its responsibilities, to its word's row of `expected`.

    Only words from first_word up to last_word are touched, so threads can split the vocabulary
    any way at all and still add in the same order.
    """
    cdef Py_ssize_t d, k, entry, stride = topics.shape[1]
    cdef Py_ssize_t width = stride * sizeof(real) // VECTOR_BYTES
    cdef real[::1] room = np.empty(stride, np.float32 if real is float else np.float64)
    cdef real* shares = &room[0]
    cdef double* row
    cdef int word
    cdef bint shared
    cdef unsigned mode = flush_denormals()
    with nogil:
        for d in range(indptr.shape[0] - 1):
            for entry in range(indptr[d], indptr[d + 1]):
                word = words[entry]
                if not first_word <= word < last_word:
                    continue
                if real is float:
                    shared = share_word(<const vfloat*>&topics[word, 0],
                                        <const vfloat*>&weights[d, 0], width, counts[entry],
                                        <vfloat*>shares)
                else:
                    shared = share_word(<const vdouble*>&topics[word, 0],
                                        <const vdouble*>&weights[d, 0], width, counts[entry],
                                        <vdouble*>shares)
                if not shared:
                    share_word_in_logs(&topics[word, 0], &posteriors[d, 0], stride, counts[entry],
                                       shares)
                row = &expected[word, 0]
                for k in range(stride):
                    row[k] += shares[k]
    restore_denormals(mode)


def log_likelihoods(
    const int64_t[::1] indptr, const int[::1] words, const double[::1] counts,
    const float[:, ::1] topics, const double[::1] log_peaks, const float[:, ::1] weights,
    double[::1] out,
):
    """Each document's log likelihood. Row w of `topics` has been divided by exp(log_peaks[w])."""
    cdef Py_ssize_t d, entry, width = topics.shape[1] * sizeof(float) // VECTOR_BYTES
    cdef int word
    with nogil:
        for d in range(indptr.shape[0] - 1):
            out[d] = 0
            for entry in range(indptr[d], indptr[d + 1]):
                word = words[entry]
                if counts[entry] > 0:
                    out[d] += counts[entry] * (log_peaks[word] + log(likelihood(
                        <const vfloat*>&topics[word, 0], <const vfloat*>&weights[d, 0], width
                    )))


cdef inline uint64_t scrambled(uint64_t x) noexcept nogil:
    """SplitMix64's output function."""
    x += 0x9E3779B97F4A7C15ULL
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef extern from *:
    int count_bits "__builtin_popcountll"(uint64_t x) nogil

cdef enum:
    MOST_TOSSES = 1 << 16


def split(
    const int64_t[::1] indptr, const int[::1] words, const double[::1] counts, double[::1] held_out
):
    """Hold each token out on a coin toss that depends on its document's contents alone.

    A fractional remainder is tossed like one token. Tokens of one count beyond the first 65,536
    are halved evenly.
    """
    cdef Py_ssize_t d, entry
    cdef uint64_t seed, tosses, left
    cdef double whole
    with nogil:
        for d in range(indptr.shape[0] - 1):
            seed = 0
            for entry in range(indptr[d], indptr[d + 1]):
                if counts[entry] > 0:
                    seed = scrambled(scrambled(seed + words[entry]) + <uint64_t>counts[entry])
            for entry in range(indptr[d], indptr[d + 1]):
                whole = floor(counts[entry])
                left = <uint64_t>min(whole, MOST_TOSSES)
                tosses = scrambled(seed + words[entry])
                held_out[entry] = (counts[entry] - whole) * (tosses & 1) + (whole - left) / 2
                while left:
                    tosses = scrambled(tosses)
                    held_out[entry] += count_bits(tosses >> (64 - min(left, 64)))
                    left -= min(left, 64)
