from fitlink.native.types cimport Index, i64, u32
from fitlink.shrink.code.items cimport Shape

cdef class Machine:
    cdef public bytes padding, code_label
    cdef public tuple call_pairs, difference_types
    cdef public frozenset movable_types, marker_types, branch_types, label_types
    cdef public Index offset_type, alignment_type, relax_type, high_part_type
    cdef public u32 link, spare_link, stack_pointer, frame_pointer, preserved
    cdef public bint has_far_jumps
    cdef public i64 branch_bias
    cdef dict shapes, bits

    cdef Shape shape_of(self, bytes code)
    cdef list shapes_in(self, bytes data)
    cdef Shape describe(self, bytes code)
    cdef int add_operation(self, Shape shape, object operation) except -1
    cdef u32 mask_of(self, object operands) except? 0
    cpdef i64 length_of(self, i64 halfword)
