"""Following the addresses of functions through a whole program, to the calls that use them.

This is an inclusion-based points-to analysis of machine code. `reader` follows each function, with
the arithmetic of `terms`, and `builder` turns what it finds into `constraints`. `readings` keeps
those, for any caller and for one that passes known numbers. `solver` finds the least sets
of addresses that meet them, with the `regions` of memory taken from the symbol table. `calls`
joins the functions, with `library` for the well-known ones, and `answers` holds the result. It
needs neither DWARF nor relocations, and a cast hides nothing. `bases`, `arrays` and `neighbours`
decide which array an index is for, and do so better with DWARF. `strays` follows it to the rest
of its range, and `origins` finds the pointers that were made from numbers.
"""
