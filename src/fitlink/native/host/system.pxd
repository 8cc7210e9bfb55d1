# The host's services to compiled code. setup.py compiles posix_system.py or windows_system.py under
# this name. Each also gives Python `IS_LINUX`, `map_for_good`, `on_bus_error`, `prepare_heaps` and
# `exit_now`.

from fitlink.native.types cimport Bytes, Status, Text, i64, u64

# A call that fails returns NULL or -1. This thread's `last_failure` then says why.
cdef int last_failure() noexcept nogil
cdef object os_error(int failure)

# Writable zeros, in huge pages if the host has them. Enlarging them may move them.
cdef Bytes map_zeros(u64 size) noexcept nogil
cdef Bytes enlarge_zeros(void* start, u64 size, u64 new_size) noexcept nogil
cdef void unmap_zeros(void* start, u64 size) noexcept nogil

# A whole file, read-only, which outlasts its descriptor. `place` is NULL, or is the end of a run of
# zeros that the file replaces.
cdef Bytes map_input(int descriptor, u64 size, void* place) noexcept nogil
cdef void unmap_input(void* start, u64 size) noexcept nogil
# Two ways to spend less memory on part of a mapped file: a hole, and pages that have been read.
cdef int blank_hole(void* start, u64 size) noexcept nogil
cdef void release_pages(const void* start, u64 size) noexcept nogil

# Files. Opening a pipe does not wait for its writer.
cdef int open_input(Text path) noexcept nogil
cdef int status_of(int descriptor, Status* status) noexcept nogil
cdef int status_at(Text path, Status* status) noexcept nogil
cdef i64 read_input(int descriptor, void* data, u64 size) noexcept nogil
cdef void close_input(int descriptor) noexcept nogil
# It may write less than `size`. Several threads may write at once.
cdef i64 write_part(int descriptor, const void* data, u64 size, u64 offset) noexcept nogil
# Advice that a range is about to be written. If the disk is full, writing will say so.
cdef void reserve_blocks(int descriptor, u64 offset, u64 size) noexcept nogil

# Threads themselves are Python's. A semaphore that starts at 1 is a lock.
cdef void* new_semaphore(int count) except NULL
cdef void free_semaphore(void* semaphore) noexcept nogil
cdef void post(void* semaphore) noexcept nogil
cdef void wait(void* semaphore) noexcept nogil
cdef bint try_wait(void* semaphore) noexcept nogil
cdef void yield_thread() noexcept nogil
