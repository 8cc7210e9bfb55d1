"""Tables of abbreviations: those of .debug_abbrev (section 7.5.3) and of a name index (6.1.1.4)."""

import cython
from cython.cimports.fitlink.dwarf import constants as dwarf
from cython.cimports.fitlink.dwarf.abbreviations import (
    Abbreviation,
    AbbreviationRef,
    AbbreviationTableRef,
)
from cython.cimports.fitlink.dwarf.forms import Attribute
from cython.cimports.fitlink.dwarf.sections import NAMES, Sections
from cython.cimports.fitlink.dwarf.units import UnitRef, refuse
from cython.cimports.fitlink.native.cursor import CursorRef, read_number, read_sleb, read_uleb
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.types import u64


def read_abbreviations(
    sections: Sections, unit: UnitRef, cursor: CursorRef, table: AbbreviationTableRef
) -> cython.int:
    """A table ends with a code of 0, or with its section."""
    table.rows.count = table.attributes.count = 0
    while cursor.offset < cursor.end:
        code = read_uleb(cursor)
        if not code:
            break
        row = Abbreviation(code, read_uleb(cursor), table.attributes.count, 0, False)
        if unit.section != NAMES:
            row.has_children = read_number(cursor, 1) != 0
        _read_attributes(sections, cursor, table)
        row.count = table.attributes.count - row.first
        added = push(sections.arena, cython.address(table.rows), cython.sizeof(Abbreviation))
        table.rows.data[added] = row
    if cursor.failed:
        refuse(sections, unit, "an abbreviation is cut short")
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1)
def _read_attributes(
    sections: Sections, cursor: CursorRef, table: AbbreviationTableRef
) -> cython.int:
    while True:
        name = read_uleb(cursor)
        form = read_uleb(cursor)
        if not name and not form:
            return 0
        value: u64 = read_sleb(cursor) if form == dwarf.FORM_IMPLICIT_CONST else 0
        added = push(sections.arena, cython.address(table.attributes), cython.sizeof(Attribute))
        table.attributes.data[added] = Attribute(value, cython.NULL, name, form)


def find_abbreviation(
    sections: Sections, unit: UnitRef, table: AbbreviationTableRef, code: u64
) -> AbbreviationRef:
    """Compilers number them from 1, so there is seldom a search."""
    rows, count = table.rows.data, table.rows.count
    if code - 1 < count and rows[code - 1].code == code:
        return rows + code - 1
    position: u64 = 0
    while position < count and rows[position].code != code:
        position += 1
    if position == count:
        refuse(sections, unit, "an entry has an abbreviation that is not defined")
    return rows + position
