# What the scan of relocations and a processor's relocator must agree on about an IFUNC.

from fitlink.elf.constants cimport STT_GNU_IFUNC
from fitlink.model.graph cimport SymbolRef
from fitlink.model.kinds cimport DEFINED, PREEMPTIBLE


cdef inline bint is_own_ifunc(SymbolRef symbol) noexcept nogil:
    return symbol.type == STT_GNU_IFUNC and symbol.state == DEFINED

# Whether the loader relocates the code that uses it, as -z ifunc-noplt asks.
cdef inline bint is_left_to_loader(SymbolRef symbol, bint ifunc_plt) noexcept nogil:
    return not ifunc_plt and is_own_ifunc(symbol) and symbol.flags & PREEMPTIBLE != 0
