# What a run of bytes is.
cpdef enum:
    FUNCTION = 0
    VARIABLE = 1
    UNNAMED = 2         # an input's bytes that no symbol covers
    VENEER = 3
    TABLE = 4           # the GOT, unwind tables and their like
    SCRIPT_DATA = 5     # BYTE, SHORT, LONG and QUAD
    RESERVED = 6        # a script moved the location counter over it
    PADDING = 7
    OVERLAP = 8         # what overlays share, as a negative amount
    LABEL = 9           # a symbol that is no function and has no size
