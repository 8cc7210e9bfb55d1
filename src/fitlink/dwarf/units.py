"""The header of a unit (sections 7.4 and 7.5.1).

Most debug sections are a series of contributions that each begin with a length and a version, and
all of them are called units here. Only those of .debug_info and .debug_types have a longer header.
"""

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.sections import INFO, TYPES, Sections
from cython.cimports.fitlink.dwarf.units import Unit, UnitRef, refuse
from cython.cimports.fitlink.native.bytes import fill_bytes
from cython.cimports.fitlink.native.cursor import Cursor, CursorRef, read_number
from cython.cimports.fitlink.native.types import Index, u64

LONGEST_HEADER = cython.declare(u64, 40)
LONGEST_UNIT = cython.declare(u64, 1 << 60)
DWARF64_MARK = cython.declare(u64, 0xFFFF_FFFF)


def read_length(cursor: CursorRef, unit: UnitRef) -> u64:
    """Read an initial length, which also gives the size of the unit's offsets."""
    length = read_number(cursor, 4)
    unit.offset_size = 8 if length == DWARF64_MARK else 4
    return read_number(cursor, 8) if length == DWARF64_MARK else length


def read_header(sections: Sections, unit: UnitRef, section: Index, offset: u64) -> cython.int:
    """Return 0 for an empty unit, which is padding. The next is at `unit.end` in either case."""
    fill_bytes(unit, 0, cython.sizeof(Unit))
    unit.section, unit.offset = section, offset
    header = cython.declare(Cursor)
    cursor = cython.address(header)
    sections.open(cursor, section, offset, LONGEST_HEADER)
    length = min(read_length(cursor, unit), LONGEST_UNIT)
    unit.end = cursor.offset + length
    if not length and not cursor.failed:
        return 0
    cursor.end = min(cursor.end, unit.end)
    unit.version = read_number(cursor, 2)
    if not cursor.failed and not 2 <= unit.version <= 5:
        refuse(sections, unit, "a unit's version is not from 2 to 5")
    if not cursor.failed and section in (INFO, TYPES):
        _read_details(sections, unit, cursor)
    if cursor.failed:
        refuse(sections, unit, "a unit's header is cut short")
    unit.body = cursor.offset
    return 1


def open_body(sections: Sections, unit: UnitRef, cursor: CursorRef, size: u64) -> cython.int:
    """Point a cursor at what follows the header, or at no more than `size` bytes of it."""
    size = min(size, unit.end - unit.body)
    sections.open(cursor, unit.section, unit.body, size)
    if cursor.end - cursor.offset < size:
        refuse(sections, unit, "a unit runs past the end of its section")
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _read_details(sections: Sections, unit: UnitRef, cursor: CursorRef) -> cython.int:
    if unit.version == 5:
        unit.type = read_number(cursor, 1)
        unit.address_size = read_number(cursor, 1)
        unit.abbreviations = read_number(cursor, unit.offset_size)
    else:
        unit.type = dwarf.UT_TYPE if unit.section == TYPES else dwarf.UT_COMPILE
        unit.abbreviations = read_number(cursor, unit.offset_size)
        unit.address_size = read_number(cursor, 1)
    if unit.type not in (dwarf.UT_COMPILE, dwarf.UT_PARTIAL):
        unit.signature = read_number(cursor, 8)
    if unit.type in (dwarf.UT_TYPE, dwarf.UT_SPLIT_TYPE):
        unit.type_offset = read_number(cursor, unit.offset_size)
    if not cursor.failed and not dwarf.UT_COMPILE <= unit.type <= dwarf.UT_SPLIT_TYPE:
        refuse(sections, unit, "a unit's type is unknown")
    if not cursor.failed and unit.address_size not in (2, 4, 8):
        refuse(sections, unit, "a unit's addresses are not of 2, 4 or 8 bytes")
    return 0
