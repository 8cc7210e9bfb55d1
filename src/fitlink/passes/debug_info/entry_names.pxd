cimport cython

from fitlink.dwarf.entries cimport EntryReader
from fitlink.dwarf.units cimport UnitVectorRef
from fitlink.native.memory cimport ByteVectorRef, WordVector
from fitlink.native.threads cimport Task
from fitlink.native.types cimport Bytes, Index, Indices, u64
from fitlink.passes.debug_info.output_dwarf cimport OutputDwarf

cdef enum:
    DEEPEST_SCOPE = 64

# An entry that can be named from outside any function. They are numbered from 1.
cdef struct Declaration:
    u64 offset
    Bytes name
    Index scope         # the one whose name qualifies this one's, or 0
    bint is_defined

cdef struct DeclarationVector:
    Declaration* data
    Index count, capacity

# What a thread uses again for each unit.
cdef struct Scratch:
    EntryReader reader
    DeclarationVector declarations
    WordVector defined  # the offsets of the declarations that later entries complete
    Index scopes[DEEPEST_SCOPE]  # by depth

ctypedef Scratch* ScratchRef

@cython.final
cdef class EntryNames(Task):
    cdef OutputDwarf sections
    cdef UnitVectorRef units
    cdef Bytes is_skipped
    cdef ScratchRef scratch
    cdef ByteVectorRef texts    # by unit: its names, each ending in a zero
    cdef Indices counts

    cdef int read(self, UnitVectorRef units, Bytes is_skipped) except -1
    cdef int work(self, Index item, Index worker) except -1 nogil
    cdef int visit(self, ScratchRef scratch) except -1 nogil
    cdef int spell(self, ScratchRef scratch, Index number, ByteVectorRef text) except -1 nogil
