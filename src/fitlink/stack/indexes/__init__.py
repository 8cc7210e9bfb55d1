"""Proving where an index can lead, from masks, comparisons, loops, arguments and counters.

A compiler folds the constant of `table[i - 4]` into the base, so only the index's range shows which
array is meant. `state` has the values at one point, `steps` follows them through an instruction and
`function` through a function, and `ranges` joins the functions. `counters` finds the variables of
which every store is seen. `scopes` finds those that only one unit can name, and `doubts` says what
an index into a constant table may still reach.
"""
