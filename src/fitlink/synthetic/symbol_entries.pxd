cimport cython

from fitlink.model.graph cimport Graph, SymbolRef
from fitlink.native.types cimport Bytes, Index, Indices, Words, u32, u64
from fitlink.elf.view cimport ElfSymbol
from fitlink.targets.relocate cimport Relocator

@cython.final
cdef class EntryWriter:
    cdef Relocator relocator
    cdef Graph graph
    cdef bint relocatable
    cdef u64 size
    cdef readonly Index last_index  # of the sections that symbols may be in
    cdef Indices indexes            # of section headers, by the numbers of output sections
    cdef Words addresses            # by those indexes
    cdef Indices positions          # in .symtab, by symbol id; NULL if no relocation needs them

    cpdef Index index_for(self, Index section)
    cdef bint is_local(self, SymbolRef symbol) noexcept nogil
    cdef Index write(self, Bytes row, SymbolRef symbol, u32 name, bint dynamic) noexcept nogil
    cdef Index store(self, Bytes row, ElfSymbol entry, Index index) noexcept nogil
