cimport cython

from fitlink.model.graph cimport Graph
from fitlink.native.memory cimport Arena
from fitlink.native.threads cimport sem_t
from fitlink.native.types cimport Bytes, Index, Span, u64
from fitlink.passes.inputs.name_hashes cimport Directory, Names, NamesRef
from fitlink.passes.inputs.mapped_files cimport Source

cdef struct HashedFile:
    Bytes subject       # where the object, or the text of the index, begins
    Names names
    bint used

ctypedef HashedFile* HashedFileRef

# One file to read ahead in. The loader writes `reached`, and the read-ahead thread the results.
cdef struct Request:
    Span image
    bint mapped
    Directory directory     # if it is an archive
    Request* next
    Bytes reached           # what lies up to here is not wanted any more
    HashedFileRef results       # in order of subject
    Index result_count

ctypedef Request* RequestRef

@cython.final
cdef class ReadAhead:
    cdef Graph graph
    cdef Arena arena
    cdef dict requests
    cdef RequestRef first, last, current
    cdef sem_t waiting
    cdef Bytes no_label
    cdef u64 size, name_count, listed_count
    cdef bint may_start, stopped
    cdef object busy

    cdef int send(self, Source source, Directory directory) except -1
    cdef RequestRef request_for(self, Source source) except? NULL
    cdef NamesRef names_at(self, Source source, Bytes subject) except? NULL
    cdef int leave(self, Source source) except -1
    cdef int release_unused(self) except -1
    cdef int serve_request(self, RequestRef request) except -1 nogil
    cdef int read_object(self, RequestRef request, u64 offset, u64 end) except -1 nogil
