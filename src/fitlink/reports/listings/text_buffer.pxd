from fitlink.native.bytes cimport copy_bytes, fill_bytes
from fitlink.native.types cimport Bytes, Span, u64

cdef class TextBuffer:
    cdef object write
    cdef bytearray storage
    cdef Bytes start
    cdef u64 size, capacity

    cdef int make_room(self, u64 count) except -1
    cpdef flush(self)


# Where the next bytes go, which the caller must fill in.
cdef inline Bytes room(TextBuffer text, u64 count) except NULL:
    if count > text.capacity - text.size:
        text.make_room(count)
    text.size += count
    return text.start + text.size - count

cdef inline int put(TextBuffer text, Span part) except -1:
    copy_bytes(room(text, part.size), part.data, part.size)
    return 0

cdef inline int pad(TextBuffer text, u64 count) except -1:
    fill_bytes(room(text, count), ord(" "), count)
    return 0

cdef inline int end_line(TextBuffer text) except -1:
    room(text, 1)[0] = ord("\n")
    return 0
