"""Making debug information and unwind records describe the code as it finally is.

Addresses have relocations, and follow their symbols. But an assembler works out distances within a
section itself: a line table's steps, a function's size, the ends of a range. No such distance
grows, so each is corrected in the bytes that it already has. References are to DWARF 5.

    tables   one object's sections, with addresses filled in, and the changes to them
    lines    line number programs
    frames   call frame information, and records for the code that the linker shares
    entries  .debug_info, the lists that it names, and .debug_aranges
"""
