cimport cython

from fitlink.native.types cimport Index, Indices

@cython.final
cdef class ThreadPool:
    cdef public Index size
    cdef list helpers
    cdef void* task
    cdef Index busy
    cdef void* calls
    cdef void* departures
    cdef bint closed

    cdef int share(self, Task task) except -1
    cdef bint await_call(self) noexcept nogil
    cdef void leave(self) noexcept nogil

cdef class Task:
    cdef Index next_item
    cdef Index item_count
    cdef Index row_count, batch
    cdef bint stopped
    cdef list failures

    cdef int work(self, Index item, Index worker) except? -1 nogil
    cdef int work_on_rows(self, Index first, Index end, Index worker) except? -1 nogil
    cdef int run(self, Index count, ThreadPool thread_pool) except -1
    cdef int run_on_rows(self, Index count, ThreadPool thread_pool) except -1
    cdef int run_in_batches(self, Index count, Index batch, ThreadPool thread_pool) except -1
    cdef int drain(self, Index worker, Indices item) except -1 nogil
    cdef int fail(self, Index item, failure) except -1
