"""Reading DWARF, versions 2 to 5, in its 32-bit and 64-bit formats. Every read is checked.

    sections       where the bytes come from: a linked file, or a link that is under way
    images         those of an ELF file
    units          the header of a unit
    abbreviations  the tables that say which attributes an entry has
    forms          the value of an attribute
    entries        a unit's entries, one after another
    ranges         the addresses that an entry covers
    tree           all of that as Python objects, for code that is not compiled
    line_program   the rows of the line tables
    lines          the line of source at an address
    sources        the source file of each run of code and of each variable

The compiled functions run without the GIL. References are to the DWARF 5 standard.
"""
