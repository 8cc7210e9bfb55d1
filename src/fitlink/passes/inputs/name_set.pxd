cimport cython

from fitlink.model.graph cimport Graph
from fitlink.native.memory cimport Arena, VectorRef
from fitlink.native.types cimport Index, Indices
from fitlink.passes.inputs.name_hashes cimport Name, NameRef

# How many names `look_ahead` fetches for.
cdef enum:
    NAMES_AT_ONCE = 48

cdef struct KnownName:
    Name name
    void* provider      # what `add` was given with the name's first copy

ctypedef KnownName* KnownNameRef

@cython.final
cdef class NameSet:
    cdef Arena arena
    cdef KnownNameRef rows
    cdef Indices slots, symbols
    cdef VectorRef spare_rows
    cdef Index mask, room, count

    cdef void look_ahead(self, NameRef names, Index count) noexcept nogil
    cdef Index add(self, NameRef name, void* provider, Index worker) except 0 nogil
    cdef int identify(self, Graph graph, Indices numbers, Index count, Indices ids) except -1
