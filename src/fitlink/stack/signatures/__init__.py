"""The types of calls through pointers, from DWARF, for the cycles that nothing else rules out.

`calls` reads a pointer's type, `registers` what a call shows without one, and `rust` knows those of
`core::fmt`. `fitting` applies them to doubtful callees, and `cycles` to calls that are not traced.
"""
