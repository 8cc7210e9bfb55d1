"""Limits on recursion and on arrays that are sought only when a program has no bound without."""
