"""Packing the first values of variables, which otherwise take as much flash as they do RAM.

The section becomes one with no bytes in the file, and a routine of ours fills it from a packed
copy. That routine takes the place of start-up code's `memcpy`, or runs at reset and leaves the
start-up code's loop to copy the section onto itself, or is called by name.
"""
