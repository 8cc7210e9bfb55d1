"""Rewriting Thumb and RISC-V code, prebuilt libraries included.

    rewriting              the entry point, and the order of the steps
    machine, thumb, riscv  what each encoding does, and the encodings that are written
    items, program         sections as lists of items, in groups that may share code
    reading, flow          which sections are understood, and what in them is reached
    timing                 which sections count cycles
    liveness, sharing      which items may move, and which mean the same
    unread                 what the other sections need of registers
    tails, outlining       the techniques that share instructions
    distances              those that depend on how far apart things are
    ordering               functions beside their callers
    assembly               new bytes, relocations and symbols

This runs once, before any address is assigned. The size of a section is all that the layout learns.
"""
