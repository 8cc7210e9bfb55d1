from fitlink.native.types cimport Index, Indices, u64

# Symbols that one thread takes together. Of them, it lists the local ones or the others.
cdef struct Run:
    Indices ids
    Index count
    bint local
    u64 row             # first how many rows and name bytes it needs, then where they start
    u64 name

ctypedef Run* RunRef
