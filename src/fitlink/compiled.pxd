# The names of the modules in the library, which setup.py lists.
cdef extern from *:
    """extern const char* fitlink_modules;"""
    const char* fitlink_modules
