# In Object.section_ids, beside DISCARDED, until rows are numbered.
cdef enum:
    WANTS_ROW = 1
    WANTS_UNWIND_ROW = 3
