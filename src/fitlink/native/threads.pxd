cimport cython

from fitlink.native.types cimport Index, Indices

cdef extern from "<semaphore.h>" nogil:
    ctypedef struct sem_t:
        pass
    int sem_init(sem_t* semaphore, int shared, unsigned int value)
    int sem_post(sem_t* semaphore)
    int sem_wait(sem_t* semaphore)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

@cython.final
cdef class ThreadPool:
    cdef public Index size
    cdef list helpers
    cdef void* task
    cdef Index busy
    cdef sem_t calls, departures
    cdef bint closed

    cdef int share(self, Task task) except -1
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
