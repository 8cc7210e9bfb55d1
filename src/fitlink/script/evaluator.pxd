cimport cython

from fitlink.model.statements cimport OutputSection, Region, Script
from fitlink.native.types cimport Index

@cython.final
cdef class Evaluator:
    cdef readonly object graph, options, code_bit
    cdef readonly Script script
    cdef readonly list outputs, symbols_read
    cdef readonly dict by_name, conditions
    cdef public object dot, header_size, relro_start, relro_end
    cdef public OutputSection section
    cdef public str place
    cdef public dict assigned, assigned_last_pass, overridden
    cdef public list problems
    cdef public Index placed
    cdef public bint uses_header_size, looked_ahead

    cpdef address_of(self, expression, str place)
    cpdef tuple evaluate(self, expression)
    cpdef Region region(self, bytes name)
    cdef tuple _binary(self, str operator, tuple left_value, tuple right_value)
    cdef tuple _definition(self, bytes name)
    cdef tuple _symbol(self, bytes name)
    cpdef _number(self, expression)

cpdef address(tuple value)
