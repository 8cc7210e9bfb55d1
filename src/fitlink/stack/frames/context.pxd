cimport cython

@cython.final
cdef class Context:
    cdef object program, machine, bits, ones, word, red_zone, address
    cdef object lowest, lowest_escape, process_stack
    cdef tuple arguments
    cdef frozenset passed
    cdef set constants, links, vector_tables, stored_functions
    cdef list stores, names, entry_values
    cdef dict numbers, private_numbers
    cdef bint probes_stack, returns_twice, finds_vector_table, has_odd_slots

    cdef Py_ssize_t number_of(self, str register) except -1
    cdef note_store(self, str register, place, value)
    cdef bint is_private_number(self, number) except -1
    cdef join(self, old, new)
    cdef step_through_table(self, old, new)
    cdef bint may_be_table(self, address) except -1
    cdef bint may_bound_a_list(self, value) except -1
    cdef bint may_lead_to_code(self, value) except -1
