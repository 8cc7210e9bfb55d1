# Reading fields of varying size from bytes that are not trusted.
#
# A read that would pass the end gives 0 and marks the cursor as failed, as does every read after
# it. So a reader checks once for each record, and not once for each field.

from fitlink.native.bits cimport sign_extend
from fitlink.native.bytes cimport copy_bytes, find_byte, read32, read64
from fitlink.native.types cimport Bytes, i64, u64

cdef struct Cursor:
    Bytes origin        # where offset 0 is, or would be if the bytes began there
    u64 offset
    u64 end
    bint failed

ctypedef Cursor* CursorRef

cdef inline bint skip(CursorRef cursor, u64 size) noexcept nogil:
    if size > cursor.end - cursor.offset:
        cursor.offset, cursor.failed = cursor.end, True
        return False
    cursor.offset += size
    return True

# Pass over some bytes and return where they start. They may be used unless the cursor has failed.
cdef inline Bytes read_bytes(CursorRef cursor, u64 size) noexcept nogil:
    cdef Bytes start = cursor.origin + cursor.offset
    skip(cursor, size)
    return start

# A little-endian number of at most 8 bytes.
cdef inline u64 read_number(CursorRef cursor, u64 size) noexcept nogil:
    cdef Bytes start = cursor.origin + cursor.offset
    cdef u64 value = 0
    if not skip(cursor, size):
        return 0
    if size == 1:
        return start[0]
    if size == 4:
        return read32(start)
    if size == 8:
        return read64(start)
    copy_bytes(&value, start, size)
    return value

# LEB128 (DWARF 5, section 7.6). Bits past the 64th are lost.
cdef inline u64 read_uleb(CursorRef cursor) noexcept nogil:
    cdef u64 value = 0, shift = 0, byte = 0x80
    while byte & 0x80:
        byte = read_number(cursor, 1)
        if shift < 64:
            value |= (byte & 0x7F) << shift
        shift += 7
    return value

cdef inline i64 read_sleb(CursorRef cursor) noexcept nogil:
    cdef u64 start = cursor.offset
    cdef u64 value = read_uleb(cursor)
    cdef u64 width = 7 * (cursor.offset - start)
    return sign_extend(value, width) if 0 < width < 64 else <i64>value

# A string that ends in a zero. It is empty if the cursor has failed.
cdef inline Bytes read_text(CursorRef cursor) noexcept nogil:
    cdef Bytes start = cursor.origin + cursor.offset
    cdef Bytes zero = <Bytes>find_byte(start, 0, cursor.end - cursor.offset)
    if not zero:
        cursor.offset, cursor.failed = cursor.end, True
        return <Bytes><char*>""
    cursor.offset += zero + 1 - start
    return start
