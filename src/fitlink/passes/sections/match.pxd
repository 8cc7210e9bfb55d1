from fitlink.native.types cimport Index, Span, SpanRef, u32

# What must hold, beside its name, for a section to be taken by a glob; and what follows.
cdef struct Choice:
    Span file           # NULL for any
    SpanRef excluded
    Index excluded_count
    u32 with_flags
    u32 without_flags
    Index rule
    u32 state

ctypedef Choice* ChoiceRef

cdef struct ChoiceVector:
    ChoiceRef data
    Index count, capacity
