from fitlink.stack.frames.operations cimport Instruction

cdef class Disassembly:
    cdef public object program, machine
    cdef readonly dict instructions
    cdef readonly set labels

    cpdef Instruction at(self, address)
