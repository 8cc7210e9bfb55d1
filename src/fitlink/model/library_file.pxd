from fitlink.elf.constants cimport VER_NDX_GLOBAL
from fitlink.elf.view cimport ViewRef
from fitlink.model.files cimport Library
from fitlink.native.bytes cimport read16
from fitlink.native.types cimport u16, u64

cdef int read_dynamic_section(Library library, ViewRef view, object cpu_tags) except -1
cdef int read_versions(Library library, ViewRef view) except -1


# A symbol's entry in .gnu.version.
cdef inline u16 version_of(Library library, u64 symbol) noexcept:
    if symbol >= library.versions.size // 2:
        return VER_NDX_GLOBAL
    return read16(library.versions.data + 2 * symbol)
