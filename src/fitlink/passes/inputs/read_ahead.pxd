cimport cython

from fitlink.model.graph cimport Graph
from fitlink.native.memory cimport Arena
from fitlink.native.threads cimport sem_t
from fitlink.native.types cimport Bytes, Index, Span, u64
from fitlink.passes.inputs.name_hashes cimport Directory, Names, NamesRef
from fitlink.passes.inputs.mapped_files cimport Source

cdef struct Report:
    Bytes subject       # where the object, or the text of the index, begins
    Names names
    bint used

ctypedef Report* ReportRef

# One file to read ahead in. The loader writes `reached`, and the scout the reports.
cdef struct Errand:
    Span image
    bint mapped
    Directory directory     # if it is an archive
    Errand* next
    Bytes reached           # what lies up to here is not wanted any more
    ReportRef reports       # in order of subject
    Index report_count

ctypedef Errand* ErrandRef

@cython.final
cdef class Scout:
    cdef Graph graph
    cdef Arena arena
    cdef dict errands
    cdef ErrandRef first, last, current
    cdef sem_t waiting
    cdef Bytes no_label
    cdef u64 size, name_count, listed_count
    cdef bint may_start, stopped
    cdef object busy

    cdef int send(self, Source source, Directory directory) except -1
    cdef ErrandRef errand_for(self, Source source) except? NULL
    cdef NamesRef names_at(self, Source source, Bytes subject) except? NULL
    cdef int leave(self, Source source) except -1
    cdef int release_unused(self) except -1
    cdef int run_errand(self, ErrandRef errand) except -1 nogil
    cdef int read_object(self, ErrandRef errand, u64 offset, u64 end) except -1 nogil
