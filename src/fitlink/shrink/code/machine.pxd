from fitlink.native.types cimport Index, i64, u32
from fitlink.shrink.code.items cimport Shape

cdef class Machine:
    cdef public bytes padding, code_label
    cdef public tuple call_pairs, difference_rows
    cdef public frozenset movable, markers, branch_rows
    cdef public Index offset_row, alignment_row, relax_row, label_rows_from, label_rows_to, high_part_row
    cdef public u32 link, spare_link, stack_pointer, frame_pointer, preserved
    cdef public bint has_far_jumps
    cdef public i64 branch_bias
    cdef dict shapes, bits

    cdef Shape shape_of(self, bytes code)
    cdef Shape describe(self, bytes code)
    cdef int add_operation(self, Shape shape, object operation) except -1
    cdef u32 mask_of(self, object operands) except? 0
    cpdef i64 length_of(self, i64 halfword)
