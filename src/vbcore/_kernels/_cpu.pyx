"""Asks the processor what it runs. Importing a kernel that it cannot run would kill Python."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #include <cpuid.h>
    static int has_all(unsigned found, unsigned wanted) { return (found & wanted) == wanted; }

    static int probe_x86_64_v3(void) {
        unsigned a, b, c, d;
        if (!__get_cpuid(1, &a, &b, &c, &d) ||
            !has_all(c, bit_FMA | bit_MOVBE | bit_OSXSAVE | bit_AVX | bit_F16C)) return 0;
        /* The operating system must save the wide registers too. */
        __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
        if (!has_all(a, 6)) return 0;
        if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
            !has_all(b, bit_BMI | bit_AVX2 | bit_BMI2)) return 0;
        return __get_cpuid(0x80000001, &a, &b, &c, &d) && has_all(c, bit_LZCNT);
    }
    #else
    static int probe_x86_64_v3(void) { return 0; }
    #endif
    """
    bint probe_x86_64_v3()


def runs_x86_64_v3():
    return probe_x86_64_v3()
