from fitlink.native.types cimport Index, Indices
from fitlink.synthetic.symtab_streams cimport Run

# Symbols that one thread goes through, and the locals and globals that it lists of them.
cdef struct Batch:
    Indices ids
    Index count
    Run runs[2]

ctypedef Batch* BatchRef

cdef struct BatchVector:
    BatchRef data
    Index count, capacity
