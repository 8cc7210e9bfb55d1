cimport cython

from fitlink.model.graph cimport Graph
from fitlink.model.kinds cimport FROM_ZERO
from fitlink.native.types cimport Index, i64
from fitlink.shrink.code.items cimport Code, Form, Item
from fitlink.shrink.code.machine cimport Machine
from fitlink.targets.relocate cimport HowtoRef, Relocator

@cython.final
cdef class Program:
    cdef Graph graph
    cdef Relocator relocator
    cdef Machine machine
    cdef i64 branch_bias
    cdef tuple unwind_types
    cdef readonly list groups, codes, outputs, by_section
    cdef readonly set rigid, loose
    cdef dict tokens

    cdef Code code_of(self, Index section)
    cdef i64 bias_of(self, Index relocation)
    cdef i64 place_of(self, Index symbol, Index relocation, i64 addend)
    cdef Item item_named(self, object row)
    cdef i64 number(self, object meaning) except -1
    cdef Code add_helper(self, Code model, object body, str technique)
    cdef int measure(self, object group) except -1
    cdef bint spans(self, Form form, Item start, Item end) except -1
    cdef i64 likely_cost(self, Item item) except -1


# Whether a relocation holds a distance, and one that may not span a group.
cdef inline bint is_short(HowtoRef howto) noexcept:
    return howto.origin != FROM_ZERO and 0 < howto.maximum < 1 << 19
