from fitlink.native.types cimport Index, Indices, u64

# Symbols that one thread takes together: first all that it is given, and then those it lists.
cdef struct Run:
    Indices ids
    Index count
    u64 rows[2]         # for its globals and its locals: how many they need, then where they start
    u64 names[2]        # the same, in bytes

ctypedef Run* RunRef
