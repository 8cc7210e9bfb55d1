from fitlink.native.types cimport Index

cdef class Task:
    cdef Index next_item
    cdef Index item_count
    cdef bint stopped
    cdef list failures

    cdef int work(self, Index item, Index worker) except? -1 nogil
    cdef int run(self, Index count, Index threads) except -1
