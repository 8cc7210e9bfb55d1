from fitlink.native.types cimport u64


cdef struct Instruction:
    u64 end
    u64 displacement  # Its offset, if it has four bytes.
    bint is_relative  # Whether that counts from RIP.
    u64 immediate  # Its size. It comes last.
