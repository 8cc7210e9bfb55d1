"""What the DWARF of a C or C++ program declares: types, variables and functions' parameters.

A type is the offset of its entry, and VOID is both `void` and whatever could not be read.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from fitlink.dwarf.images import contents_of, sections_of
from fitlink.dwarf.tree import Entry, read_entries, unit_offsets
from fitlink.stack.program import Executable
from fitlink.stack.signatures.locations import AT_LOCATION, SECTIONS, Location, Locations

# Tags, attributes and languages (DWARF 5, sections 7.5 and 7.12).
ARRAY, PARAMETER, MEMBER, SUBROUTINE, TYPEDEF, UNION = 0x01, 0x05, 0x0D, 0x15, 0x16, 0x17
INHERITANCE, BASE_TYPE, SUBPROGRAM, VARIABLE = 0x1C, 0x24, 0x2E, 0x34
POINTERS, RECORDS, SCOPES = (0x0F, 0x10, 0x42), (0x02, 0x13), (0x0B, 0x1D)
QUALIFIERS = (TYPEDEF, 0x26, 0x35, 0x37, 0x47)
OPEN_PARAMETERS = (0x18, 0x4108)  # An ellipsis, and a template's pack.
NAME, SIZE, LANGUAGE, ORIGIN, OFFSET, FRAME_BASE = 0x03, 0x0B, 0x13, 0x31, 0x38, 0x40
PRODUCER, DECLARATION, SPECIFICATION, TYPE = 0x25, 0x3C, 0x47, 0x49
C_FAMILY = (0x01, 0x02, 0x04, 0x0C, 0x19, 0x1A, 0x1D, 0x21, 0x2A, 0x2B, 0x2C)
CALL_FRAME_ADDRESS = b"\x9c"

VOID = 0
NO_ENTRY = Entry(VOID, 0, 0, {}, [])
DEEPEST = 16  # Damaged entries may refer to each other in a ring.

# A pointer is the names of its record, or no names if it may lead to anything. None is no pointer.
Parameter: TypeAlias = frozenset[bytes] | None
Signature: TypeAlias = tuple[Parameter, ...]
NUMBERS = frozenset([b""])  # In place of names, for a pointer to numbers.


class Variable(NamedTuple):
    start: int
    end: int
    location: Location
    type: int


def agree(first: Signature, second: Signature, *, is_strict: bool = False) -> bool:
    """Results do not count, since C programs often cast them away. Unless this `is_strict`, a
    pointer to numbers may lead to anything."""
    if not is_strict:
        first, second = (tuple(one and one - NUMBERS for one in each) for each in (first, second))
    return len(first) == len(second) and all(map(are_alike, first, second))


def are_alike(first: Parameter, second: Parameter) -> bool:
    if first is None or second is None:
        return first is second
    return not first or not second or not first.isdisjoint(second)


def producer(unit: Entry) -> bytes:
    """gcc's begins with "GNU", and then the language, which is GIMPLE after LTO."""
    name = unit.attributes.get(PRODUCER)
    return name if isinstance(name, bytes) else b""


class Declarations:
    def __init__(self, program: Executable) -> None:
        self.word = program.word
        self.entries: dict[int, Entry] = {}
        self.children: dict[int, list[Entry]] = {}
        self.functions: dict[int, list[tuple[Entry, Locations]]] = {}  # By their first address.
        self.definitions: dict[bytes, list[Entry]] = {}  # By name, with or without an address.
        self.statics: dict[int, list[Entry]] = {}
        sections, contents = sections_of(program.image), contents_of(program.image, SECTIONS)
        for offset in unit_offsets(sections):
            entries = read_entries(sections, offset)
            if entries and entries[0].attributes.get(LANGUAGE) in C_FAMILY:
                self.add_unit(entries, Locations(contents, offset, entries[0], program.word))

    def add_unit(self, entries: list[Entry], locations: Locations) -> None:
        parents: dict[int, int] = {}
        for entry in entries:
            self.entries[entry.offset], parents[entry.depth + 1] = entry, entry.offset
            self.children.setdefault(parents.get(entry.depth, -1), []).append(entry)
            name = entry.attributes.get(NAME)
            is_defined = entry.tag == SUBPROGRAM and DECLARATION not in entry.attributes
            if is_defined and isinstance(name, bytes):
                self.definitions.setdefault(name, []).append(entry)
            if is_defined and entry.ranges:
                self.functions.setdefault(entry.ranges[0][0] & ~1, []).append((entry, locations))
            elif entry.tag == VARIABLE:
                location = locations.simple(entry.attributes.get(AT_LOCATION))
                if location and location.kind == "memory":
                    self.statics.setdefault(location.number, []).append(entry)

    def referred(self, entry: Entry, attribute: int) -> Entry:
        offset = entry.attributes.get(attribute)
        return self.entries.get(offset, NO_ENTRY) if isinstance(offset, int) else NO_ENTRY

    def unit_of(self, entry: Entry) -> Entry:
        units = self.children[-1]
        return units[bisect_right(units, entry.offset, key=lambda one: one.offset) - 1]

    def original(self, entry: Entry) -> Entry:
        """The entry that an inlined or optimized copy was made from."""
        for _ in range(DEEPEST):
            entry = self.referred(entry, ORIGIN) if ORIGIN in entry.attributes else entry
        return entry

    # Types

    def chain(self, entry: Entry) -> Iterator[Entry]:
        """An entry's type, through each of its other names and qualifiers."""
        entry = self.original(entry)
        if TYPE not in entry.attributes:
            entry = self.referred(entry, SPECIFICATION)
        for _ in range(DEEPEST):
            yield (entry := self.referred(entry, TYPE))
            if entry.tag not in QUALIFIERS:
                return

    def type_of(self, entry: Entry) -> Entry:
        return list(self.chain(entry))[-1]

    def pointee(self, pointer: int) -> int:
        """The slots of a virtual table are all declared with one type, which none of them has."""
        entry = self.entries.get(pointer, NO_ENTRY)
        if entry.tag not in POINTERS or entry.attributes.get(NAME) == b"__vtbl_ptr_type":
            return VOID
        return self.type_of(entry).offset

    def parts(self, record: Entry) -> list[tuple[int, Entry]]:
        """A record's bases and members, each after its offset. A static member has none."""
        found = []
        for child in self.children.get(record.offset, ()):
            offset = child.attributes.get(OFFSET, 0 if record.tag == UNION else None)
            if child.tag in (MEMBER, INHERITANCE) and isinstance(offset, int):
                found.append((offset, child))
        return found

    def field(self, holder: int, offset: int, *, needs_array: bool) -> int:
        """The type of the pointer at an offset. A union's is not known."""
        entry = self.entries.get(holder, NO_ENTRY)
        if entry.tag in POINTERS:  # It may be the first of many.
            return VOID if offset % self.word else holder
        for _ in range(DEEPEST):
            if entry.tag == ARRAY:
                entry, needs_array = self.type_of(entry), False
                size = self.word if entry.tag in POINTERS else entry.attributes.get(SIZE)
                offset = offset % size if isinstance(size, int) and size > 0 else offset
            elif entry.tag in RECORDS:
                before = [part for part in self.parts(entry) if part[0] <= offset]
                start, member = max(
                    reversed(before), key=lambda part: part[0], default=(0, NO_ENTRY)
                )
                entry, offset = self.type_of(member), offset - start
        return VOID if offset or needs_array else entry.offset

    # Signatures

    def family(self, user: Entry, depth: int = DEEPEST) -> set[bytes]:
        """The names of a record, and of those that it begins with or is derived from."""
        chain = list(self.chain(user))
        if chain[-1].tag not in RECORDS or not depth:
            return set()
        names = {name for one in chain if isinstance(name := one.attributes.get(NAME), bytes)}
        parts = [one for at, one in self.parts(chain[-1]) if not at or one.tag == INHERITANCE]
        return names.union(*(self.family(one, (depth - 1) // len(parts)) for one in parts))

    def signature(self, function: Entry) -> Signature | None:
        children = self.children.get(self.original(function).offset, [])
        if any(child.tag in OPEN_PARAMETERS for child in children):
            return None
        types = [self.type_of(child) for child in children if child.tag == PARAMETER]
        if NO_ENTRY in types:
            return None
        return tuple(self.names(one) if one.tag in POINTERS else None for one in types)

    def names(self, pointer: Entry) -> frozenset[bytes]:
        is_number = self.type_of(pointer).tag == BASE_TYPE
        return NUMBERS if is_number else frozenset(self.family(pointer))

    def signature_of_type(self, offset: int) -> Signature | None:
        """`void (*)(void)` is C's pointer to any function."""
        entry = self.entries.get(offset, NO_ENTRY)
        signature = self.signature(entry) if entry.tag == SUBROUTINE else None
        return signature if signature or self.type_of(entry) is not NO_ENTRY else None

    def pointer_signatures(self) -> set[Signature | None]:
        return {self.signature(one) for one in self.entries.values() if one.tag == SUBROUTINE}

    # Variables

    def static_type(self, address: int) -> int:
        entries = self.statics.get(address, [])
        return self.type_of(entries[0]).offset if len(entries) == 1 else VOID

    def variables(self, function: Entry, locations: Locations) -> Iterator[Variable]:
        """Those of a function, and of all that is inlined in it."""
        has_frame = function.attributes.get(FRAME_BASE) == CALL_FRAME_ADDRESS
        scopes = [function]
        while scopes:
            scope = scopes.pop()
            for entry in self.children.get(scope.offset, ()):
                if entry.tag in SCOPES:
                    scopes.append(entry)
                elif entry.tag in (PARAMETER, VARIABLE):
                    for start, end, location in locations.of(entry, scope.ranges):
                        if has_frame or location.kind != "frame":
                            yield Variable(start, end, location, self.type_of(entry).offset)
