cimport cython

from fitlink.elf.constants cimport SHT_NOBITS, STB_WEAK, STT_COMMON, STT_NOTYPE, STT_OBJECT, STT_TLS, STV_MASK
from fitlink.elf.view cimport ElfSymbolRef, ViewRef
from fitlink.model.files cimport InputFile
from fitlink.model.graph cimport Graph, ObjectRef, SymbolRef
from fitlink.model.kinds cimport IMPORTED, LIBRARY_REQUIRES, REQUIRED, SCRIPTED, UNDEFINED
from fitlink.native.memory cimport Vector, VectorRef
from fitlink.native.types cimport Index, Indices, Span, u32, u64
from fitlink.passes.inputs.name_hashes cimport NameRef, NameVector
from fitlink.passes.inputs.read_ahead cimport ReadAhead
from fitlink.passes.inputs.mapped_files cimport Source

@cython.final
cdef class Resolver:
    cdef readonly Graph graph
    cdef readonly ReadAhead read_ahead
    cdef readonly list objects
    cdef public u64 size
    cdef public object usual_kind
    cdef object options
    cdef NameVector scratch
    cdef Vector wanted
    cdef dict wraps
    cdef readonly dict default_versions
    cdef readonly list versioned
    cdef readonly list duplicates
    cdef readonly list common_clashes
    cdef bint contested
    cdef object cpu
    cdef Index machine, large_common    # the CPU's, where compiled code can reach them

    cdef NameRef names_for(self, Index count) except NULL
    cdef int intern_all(self, NameRef names, Index count, Indices ids) except -1
    cdef Index open(self, InputFile file, Span image, bint mapped) except 0
    cdef ObjectRef add_row(self, InputFile file, ViewRef view, bint mapped) except NULL
    cpdef bint add_if_usual(self, InputFile file, Source source) except -1
    cpdef int add_code(self, InputFile file, Source source) except -1
    cpdef int add_object(self, InputFile file, Source source) except -1
    cdef int name_globals(self, InputFile file, Source source) except -1
    cdef int name_definitions(self, InputFile file, Source source, VectorRef ids) except -1
    cdef int note_versions(self, Index number) except -1
    cdef int refer(self, Index symbol, Index file, u32 flags) except -1
    cdef int merge_other(self, Index symbol, Index file, Index index) except -1
    cdef int define(self, Index symbol, Index file, Index index, bint settling) except -1


# Whether an archive member that defines this symbol should be loaded.
cdef inline bint is_wanted(SymbolRef symbol) noexcept nogil:
    if not symbol.flags & (REQUIRED | LIBRARY_REQUIRES) or symbol.flags & SCRIPTED:
        return False
    return symbol.state == UNDEFINED or (symbol.state == IMPORTED and symbol.other & STV_MASK != 0)

cdef inline bint is_variable(ElfSymbolRef entry) noexcept nogil:
    return entry.info & 15 in (STT_NOTYPE, STT_OBJECT, STT_COMMON, STT_TLS)

# Whether a library's definition gives a common symbol its value, as Fortran's BLOCK DATA does.
# One in .bss was itself a common symbol, or says no more than one.
cdef inline bint replaces_common(ViewRef library, Index index) noexcept nogil:
    cdef ElfSymbolRef entry = library.symbols + index
    if not is_variable(entry) or entry.info >> 4 == STB_WEAK or not entry.size:
        return False
    return entry.section < library.section_count and library.headers[entry.section].type != SHT_NOBITS
