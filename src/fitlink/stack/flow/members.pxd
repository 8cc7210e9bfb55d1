cimport cython

@cython.final
cdef class Home:
    cdef readonly object region, bits
    cdef readonly bint has_offsets
    cdef public bint has_escaped

@cython.final
cdef class Member:
    cdef readonly object place, bit
    cdef readonly Home home
    cdef dict moves, uses

@cython.final
cdef class Members:
    cdef readonly object regions, arrays, word, functions, wholes, narrow, aligned, escaped, ends
    cdef readonly object lent
    cdef readonly list by_bit
    cdef readonly dict homes
    cdef dict numbered

    cpdef bit(self, value)
    cpdef Member member(self, place)
    cpdef list each(self, bits)
    cdef list moved(self, Member member, step)
    cdef Member coarsened(self, place)
    cdef Member covering(self, Member first, others)
