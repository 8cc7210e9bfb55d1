cimport cython

from fitlink.elf.view cimport View
from fitlink.model.graph cimport Graph
from fitlink.native.memory cimport Arena, VectorRef
from fitlink.native.threads cimport Task
from fitlink.native.types cimport Bytes, Index, Indices, Span, u32, u64
from fitlink.passes.inputs.name_hashes cimport Directory, NameRef
from fitlink.passes.inputs.name_set cimport NameSet

# An object or an archive member that may be loaded.
cdef struct Candidate:
    View view               # a member's image begins at its header, until it is opened
    Indices numbers         # of its symbols' names, once it has been read
    NameRef listed          # a member's entries in the index,
    Indices listed_numbers  # and their numbers
    Index listed_count
    Candidate* sibling      # the archive's next member
    Candidate* next         # in the queue
    Index turn              # how many archives come before it
    u32 state
    bint is_member
    bint may_have_versions

ctypedef Candidate* CandidateRef

cdef struct Queue:
    CandidateRef first, last

ctypedef Queue* QueueRef

# An archive that has an index.
cdef struct Listing:
    Span image              # empty if the archive is thin
    Directory directory
    Indices numbers         # of the index's names, once it has been read
    CandidateRef members
    bint is_whole

ctypedef Listing* ListingRef

cdef struct ListingVector:
    ListingRef data
    Index count, capacity

@cython.final
cdef class ReadAhead(Task):
    cdef Graph graph
    cdef Arena arena
    cdef NameSet names
    cdef list sources, turns
    cdef dict candidates, indexes
    cdef ListingVector listings
    cdef CandidateRef objects
    cdef QueueRef queues
    cdef Index first_turn
    cdef void* lock
    cdef void* waiting
    cdef VectorRef scratch
    cdef Bytes no_label
    cdef u64 size, listed_count, global_count
    cdef int step

    cdef int expect_archive(self, Span image, Directory directory, bint is_whole) except -1
    cdef int prepare(self) except -1
    cdef CandidateRef find_object(self, Span image, bint takes) except? NULL
    cdef bint take_index(self, Directory directory, Indices ids) except -1
    cdef void enqueue(self, CandidateRef candidate) noexcept nogil
    cdef int read_next(self, Index worker) except -1 nogil
    cdef int read_once(self, CandidateRef candidate, Index worker) except -1 nogil
    cdef int read_index(self, ListingRef listing, Index worker) except -1 nogil
    cdef int open_object(self, CandidateRef candidate) except -1 nogil
    cdef int read_object(self, CandidateRef candidate, Index worker) except -1 nogil
