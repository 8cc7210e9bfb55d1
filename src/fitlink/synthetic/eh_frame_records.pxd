from fitlink.model.graph cimport FrameRef, Graph, ObjectRef, SectionRef
from fitlink.model.kinds cimport SCRIPT_DISCARDED, UNWIND
from fitlink.native.threads cimport Task
from fitlink.native.types cimport Bytes, Index, u8, u64

cdef enum:
    LABELS = 1
    USED_LABELS = 2

# x86 counts from the end of an instruction, so an addend may be this far short of its label.
cdef enum:
    SHORTFALL = 8

cdef class RecordReader(Task):
    cdef Graph graph
    cdef bint relocatable
    cdef Bytes labels           # for each file: 0, LABELS or USED_LABELS
    cdef bint terminated        # some input has the zero length that ends a table
    cdef bint is_referred_to    # the program can refer to some record

    cdef int work(self, Index item, Index worker) except? -1 nogil
    cdef int split_section(self, ObjectRef file, Index number) except -1 nogil
    cdef int tie_to_code(self, ObjectRef file, SectionRef section, FrameRef frame) except -1 nogil
    cdef int find_labels(self, ObjectRef file) except -1 nogil
    cdef bint uses_labels(self, ObjectRef file, SectionRef user) noexcept nogil
    cdef u8 use_label(self, ObjectRef file, Index section, u64 offset) noexcept nogil


cdef inline bint holds_records(SectionRef section) noexcept nogil:
    return section.state & (UNWIND | SCRIPT_DISCARDED) == UNWIND

# How many of a file's records come before an offset in a section.
cdef inline Index records_before(ObjectRef file, Index section, u64 offset) noexcept nogil:
    cdef Index low = 0, high = file.frames.count, middle
    cdef FrameRef frame
    while low < high:
        middle = (low + high) // 2
        frame = file.frames.data + middle
        if frame.section < section or (frame.section == section and frame.offset < offset):
            low = middle + 1
        else:
            high = middle
    return low
