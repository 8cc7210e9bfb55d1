from fitlink.stack.frames.operations cimport Instruction
from fitlink.stack.frames.steps cimport InstructionRef, Steps

cdef class Disassembly:
    cdef public object program, machine
    cdef readonly dict instructions
    cdef Steps steps

    cpdef Instruction at(self, address)
    cdef InstructionRef lowered(self, InstructionRef row) except NULL
