cimport cython

from fitlink.model.members cimport Members
from fitlink.model.streams cimport Stream
from fitlink.native.types cimport Index, u32

# Addresses and sizes stay Python's integers, so that a layout that overflows does not wrap.

@cython.final
cdef class Assignment:
    cdef public bytes name
    cdef public object value, result
    cdef public str place
    cdef public bint provide, hidden, active

@cython.final
cdef class Assertion:
    cdef public object condition
    cdef public bytes message
    cdef public str place

@cython.final
cdef class Data:
    cdef public object size, value, address, result
    cdef public str place

@cython.final
cdef class Fill:
    cdef public object value
    cdef public bytes pattern
    cdef public str place

@cython.final
cdef class Selector:
    cdef public bytes glob
    cdef public tuple sort, excluded

@cython.final
cdef class Rule:
    cdef public list selectors
    cdef public bytes file
    cdef public bint keep
    cdef public tuple file_sort, excluded
    cdef public u32 with_flags, without_flags
    cdef public str place
    cdef public Members members

@cython.final
cdef class Region:
    cdef public bytes name
    cdef public object origin_expression, length_expression, origin, length, next
    cdef public str place, accepts, rejects

@cython.final
cdef class OutputSection:
    cdef public bytes name, region_name, load_region_name
    cdef public list commands, literals, segment_names, overlay
    cdef public str place, kind, constraint
    cdef public object start, load_start, align, subalign, forced_type
    cdef public Fill fill
    cdef public Stream stream
    cdef public bint align_with_input, orphan, is_apart
    cdef public Index number, anchor, index, first_input, input_count
    cdef public u32 type, flags, entry_size
    cdef public bint present, has_unwind_tables, has_mergeable, has_link_order, has_data
    cdef public bint was_loaded, reserves, in_segment
    cdef public object input_alignment, alignment, address, load_address, size, offset
    cdef public Region region, load_region

@cython.final
cdef class Segment:
    cdef public bytes name
    cdef public str place
    cdef public list sections
    cdef public object type, flags, forced_flags, flags_expression, load_start, forced_load_address
    cdef public bint has_file_header, has_program_headers
    cdef public object offset, address, load_address, file_size, size, alignment

@cython.final
cdef class Insertion:
    cdef public list statements
    cdef public bytes target
    cdef public bint after
    cdef public str place

@cython.final
cdef class Version:
    cdef public bytes name
    cdef public str place
    cdef public list parents, exported, local

@cython.final
cdef class Script:
    cdef public list statements, insertions, overwrites, memories, segments, versions
    cdef public list externs, startup, cross_reference_bans
    cdef public dict regions, named_files, texts
    cdef public bytes entry
    cdef public bint replaces_default, sane_expressions
