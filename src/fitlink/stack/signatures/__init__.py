"""The types of calls through pointers, from DWARF, for the cycles that nothing else rules out."""
