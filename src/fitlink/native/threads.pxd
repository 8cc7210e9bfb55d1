from fitlink.native.types cimport Index

cdef extern from "<semaphore.h>" nogil:
    ctypedef struct sem_t:
        pass
    int sem_init(sem_t* semaphore, int shared, unsigned int value)
    int sem_post(sem_t* semaphore)
    int sem_wait(sem_t* semaphore)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef class Task:
    cdef Index next_item
    cdef Index item_count
    cdef Index row_count
    cdef bint stopped
    cdef list failures

    cdef int work(self, Index item, Index worker) except? -1 nogil
    cdef int work_on_rows(self, Index first, Index end, Index worker) except? -1 nogil
    cdef int run(self, Index count, Index threads) except -1
    cdef int run_on_rows(self, Index count, Index threads) except -1
