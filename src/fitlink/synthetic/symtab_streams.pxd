from fitlink.model.graph cimport Graph
from fitlink.model.streams cimport Stream
from fitlink.native.memory cimport Vector
from fitlink.native.types cimport Bytes, Index, Indices, u64
from fitlink.synthetic.symbol_entries cimport EntryWriter

# Symbols that follow one another in the table.
cdef struct Run:
    Indices ids         # NULL for the null symbol and those of sections
    Index count
    u64 names_size
    u64 first_row
    u64 first_name

ctypedef Run* RunRef

cdef struct RunVector:
    RunRef data
    Index count, capacity

cdef class SymbolStream(Stream):
    cdef Graph graph
    cdef EntryWriter entries
    cdef RunRef runs
    cdef Vector firsts  # the first run of each part, and then their count

    cdef u64 divide(self, RunVector runs) except 0
    cdef u64 size_of(self, RunRef run) noexcept nogil
    cdef void write(self, RunRef run, Bytes target) noexcept nogil

cdef class SymtabStream(SymbolStream):
    cdef Index write_row(self, RunRef run, Index position, u64 name, Bytes row) noexcept nogil

cdef class ShndxStream(SymtabStream):
    pass

cdef class StrtabStream(SymbolStream):
    pass
