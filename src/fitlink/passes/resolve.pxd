cimport cython

from fitlink.elf.constants cimport STV_MASK
from fitlink.model.graph cimport Graph, SymbolRef
from fitlink.model.kinds cimport IMPORTED, LIBRARY_REQUIRES, REQUIRED, SCRIPTED, UNDEFINED
from fitlink.native.memory cimport Vector
from fitlink.native.types cimport Bytes, Index, Indices, Span, find_byte, u32

cdef struct Name:
    Bytes text
    u32 size
    u32 hash

ctypedef Name* NameRef

@cython.final
cdef class Resolver:
    cdef readonly Graph graph
    cdef object options
    cdef Vector scratch
    cdef Vector wanted
    cdef dict wraps
    cdef readonly dict default_versions
    cdef readonly list versioned
    cdef readonly list duplicates
    cdef readonly list common_clashes
    cdef bint contested

    cdef NameRef names_for(self, Index count) except NULL
    cdef int intern_all(self, Index count, Indices ids) except -1
    cdef Index open(self, file, Span image, bint mapped) except 0
    cdef int refer(self, Index symbol, Index file, u32 flags) except -1
    cdef int define(self, Index symbol, Index file, Index index, bint settling) except -1



# Whether an archive member that defines this symbol should be loaded.
cdef inline bint is_wanted(SymbolRef symbol) noexcept nogil:
    if not symbol.flags & (REQUIRED | LIBRARY_REQUIRES) or symbol.flags & SCRIPTED:
        return False
    return symbol.state == UNDEFINED or (symbol.state == IMPORTED and symbol.other & STV_MASK != 0)

# Cut name@@VERSION down to the name and return the version, or else return NULL.
cdef inline Bytes split_version(NameRef name) noexcept:
    cdef Bytes at = <Bytes>find_byte(name.text, c'@', name.size)
    if not at or at[1] != c'@':
        return NULL
    name.size = at - name.text
    return at + 2
