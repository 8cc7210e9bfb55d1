"""Reading a body's declarations, and searching its code for calls.

A body is a table of strings, then declarations that take their names from it, then instructions.
Instructions carry no length and their operands change from version to version, so they are never
decoded. A search for the bytes of a call stands in: it finds every call, and may find more.
"""

import cython
from cython.cimports.fitlink.native.bytes import read16, span_of
from cython.cimports.fitlink.native.types import Bytes, u32, u64
from cython.cimports.fitlink.visa.cursor import Cursor

from fitlink.visa.model import U8, U16, U32, Body, VisaVersion

_FILE_SCOPE = cython.declare(u32, 1)
_PREDICATE_NUMBER = cython.declare(u32, 0xFFF)
_WIDEST_EXECUTION = cython.declare(u32, 5)  # As a power of two.

# fcall is the opcode, execution size u8, predicate u16, callee u16, argument and return sizes u8.
_FCALL = cython.declare(u32, 0x67)
_FCALL_SIZE = cython.declare(u64, 8)
# faddr is the opcode, string u16, then a destination operand.
_FADDR = cython.declare(u32, 0x50)
_FADDR_SIZE = cython.declare(u64, 3)


@cython.final
@cython.cclass
class _Declarations:
    """The records that follow a body's strings. Each begins with the index of its name."""

    cursor: Cursor
    index_width: u64
    declared: bytearray

    def __init__(self, cursor: Cursor, index_width: u64, string_count: u64) -> None:
        self.cursor = cursor
        self.index_width = index_width
        self.declared = bytearray(string_count)

    @cython.cfunc
    def name(self, what: str) -> u32:
        position: u64 = self.cursor.position
        index: u32 = self.cursor.number(self.index_width, what)
        if index >= len(self.declared):
            problem = f"{what} refer to string {index}, but there are {len(self.declared)}"
            raise self.cursor.fault(problem, position)
        self.declared[index] = 1
        return index

    @cython.cfunc
    def attributes(self, count_width: u64) -> list[tuple[int, bytes]]:
        what = "its attributes"
        count: u32 = self.cursor.number(count_width, what)
        return [(self.name(what), self.cursor.counted(1, what)) for _ in range(count)]

    @cython.cfunc
    def general_variables(self) -> list[int]:
        """Return the symbolic numbers of the file-scope variables that they alias."""
        what = "its variables"
        aliased = []
        for _ in range(self.cursor.number(self.index_width, what)):
            self.name(what)
            self.cursor.advance(3, what)  # Properties and element count.
            alias = self.cursor.number(self.index_width, what)
            self.cursor.advance(2, what)  # Offset within the aliased variable.
            if self.cursor.number(1, what) == _FILE_SCOPE:
                aliased.append(alias)
            self.attributes(1)
        return aliased

    @cython.cfunc
    def table(self, what: str, count_width: u64, field_width: u64) -> u32:
        """Step over records of a name, one field and attributes. Return how many there are."""
        count: u32 = self.cursor.number(count_width, what)
        for _ in range(count):
            self.name(what)
            self.cursor.advance(field_width, what)
            self.attributes(1)
        return count


def read_body(cursor: Cursor, version: VisaVersion, *, is_kernel: bool, has_binaries: bool) -> Body:
    index_width: u64 = version.index_width
    string_count: u32 = cursor.number(index_width, "its strings")
    for _ in range(string_count):
        cursor.skip_string()
    strings_at = index_width, cursor.position

    declarations: _Declarations = _Declarations(cursor, index_width, string_count)
    declarations.name("its names")
    aliased = declarations.general_variables()
    declarations.table("its addresses", U16, U16)
    predicate_count = declarations.table("its predicates", U16, U16)
    declarations.table("its labels", U16, U8)
    for what in ("its samplers", "its surfaces", "its VME variables"):
        declarations.table(what, U8, U16)

    inputs_offset: u64 = cursor.position
    if is_kernel:
        input_count: u64 = cursor.number(version.input_width, "its inputs")
        cursor.advance(input_count * (U8 + index_width + U16 + U16), "its inputs")
    location_offset: u64 = cursor.position
    code_size: u64 = cursor.number(U32, "its code size")
    entry: u64 = cursor.number(U32, "its entry")
    if not is_kernel:
        cursor.advance(U8 + U8, "its argument and return sizes")
    attributes = declarations.attributes(U16)

    code_at = None
    size: u64 = len(cursor.data)
    if cursor.position <= entry and entry + code_size <= size:
        code_at = entry, entry + code_size
    elif not (has_binaries and entry >= size):
        problem = (
            f"its code ({code_size} bytes from {entry}) is not between"
            f" its declarations (to {cursor.position}) and its end ({size})"
        )
        raise cursor.fault(problem, location_offset)
    return Body(
        data=cursor.data,
        strings_at=strings_at,
        declared=bytes(declarations.declared),
        aliased=tuple(aliased),
        predicate_count=predicate_count,
        inputs_offset=inputs_offset,
        attributes=tuple(attributes),
        code_at=code_at,
    )


def fcall_operands(body: Body) -> list[int]:
    """The callee of everything that looks like an `fcall`, each once."""
    code: bytes = body.code()
    predicate_count: u32 = body.predicate_count
    start: Bytes = span_of(code).data
    found = set()
    end: u64
    for end in range(_FCALL_SIZE, len(code) + 1):
        place: Bytes = start + (end - _FCALL_SIZE)
        if (
            place[0] == _FCALL
            and place[1] & 0xF <= _WIDEST_EXECUTION
            and read16(place + 2) & _PREDICATE_NUMBER <= predicate_count
        ):
            found.add(read16(place + 4))
    return sorted(found)


def faddr_operands(body: Body) -> list[int]:
    """The string index of everything that looks like an `faddr`, each once."""
    code: bytes = body.code()
    start: Bytes = span_of(code).data
    found = set()
    end: u64
    for end in range(_FADDR_SIZE, len(code) + 1):
        place: Bytes = start + (end - _FADDR_SIZE)
        if place[0] == _FADDR:
            found.add(read16(place + 1))
    return sorted(found)
