cimport cython

@cython.final
cdef class Context:
    cdef object program, machine, bits, ones, word, red_zone, address
    cdef object lowest, lowest_escape, process_stack
    cdef tuple arguments
    cdef set constants, links, vector_tables, stored_functions
    cdef list stores
    cdef dict entry_registers, private_numbers
    cdef bint probes_stack, returns_twice, finds_vector_table

    cdef note_store(self, str register, place, value)
    cdef bint is_private_number(self, number) except -1
    cdef join(self, old, new)
    cdef step_through_table(self, old, new)
    cdef bint may_be_table(self, address) except -1
    cdef bint may_bound_a_list(self, value) except -1
    cdef bint may_lead_to_code(self, value) except -1
