from fitlink.native.types cimport Index

cdef struct KeptGroup:
    Index file
    Index header        # its index in that file
    Index first         # its members, in Groups.members
    Index count
    Index section       # its own row, or 0 if no member is left
    Index signature

ctypedef KeptGroup* KeptGroupRef

cdef struct KeptGroupVector:
    KeptGroupRef data
    Index count, capacity
