"""Following the addresses of functions through a whole program, to the calls that use them.

This is an inclusion-based points-to analysis of machine code. `reader` turns each function into
`constraints`, in which the arithmetic of `terms` is already folded. `solver` finds the least sets
of addresses that meet them, with the `regions` of memory taken from the symbol table. `calls`
joins the functions, with `library` for the well-known ones, and `answers` holds the result. It
needs neither DWARF nor relocations, and a cast hides nothing. `bases`, `arrays` and `neighbours`
decide which array an index is for, and do so better with DWARF. `strays` follows it to the rest
of its range, and `origins` finds the pointers that were made from numbers.
"""
