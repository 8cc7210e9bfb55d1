from fitlink.native.types cimport Bytes
from fitlink.targets.relocate cimport Relocator, SiteRef

cdef int relax_descriptor(Relocator relocator, SiteRef site) except -1 nogil
cdef int rewrite_sequence(Relocator relocator, SiteRef site, Bytes place) except -1 nogil
