"""Reading regions and input sections from a map file: GNU ld's, which is also ours, or lld's.

A large program's map has a million lines, so each is scanned in place. The `_take` functions remove
something from the start of a span, and say whether it was there.
"""

from __future__ import annotations

import re

import cython
from cython.cimports.cpython.memoryview import PyMemoryView_GET_BUFFER
from cython.cimports.fitlink.native.bytes import compare_bytes, find_byte, text_length, to_bytes
from cython.cimports.fitlink.native.types import Bytes, Index, Span, SpanRef, Text, Words, u8, u64
from cython.cimports.fitlink.reports import item_kinds
from cython.cimports.fitlink.reports.rows import Row, RowTable

from fitlink.diagnostics import error, show
from fitlink.files import split_encoding
from fitlink.reports.memories import ReportRegion, Section
from fitlink.reports.model import LINKER, Owner, kind_of_move

GNU_REGION = rb"(?m)^(\S+) +0x([0-9a-f]{1,16}) +0x([0-9a-f]{1,16}) *(\S*)"
LLD_HEADING = [b"VMA", b"LMA", b"Size", b"Align", b"Out", b"In", b"Symbol"]
DATA_COMMANDS = (b"BYTE", b"SHORT", b"LONG", b"QUAD", b"SQUAD")
GNU_NAME_WIDTH = cython.declare(u64, 16)
LLD_INDENT = cython.declare(u64, 8)
MOST_DIGITS = cython.declare(u64, 16)
LONGEST_MARK = 3


@cython.final
@cython.cclass
class MapReader:
    """`sections` are the linked file's, and the map must agree with them."""

    regions = cython.declare(list[ReportRegion], visibility="readonly")
    owners = cython.declare(list[Owner], visibility="readonly")
    inputs = cython.declare(RowTable, visibility="readonly")
    numbers: dict[bytes, int]  # Of the owners, by their labels.
    unseen: dict[tuple[str, int, int], int]
    rest: Span  # The lines that are still to be read.
    is_in_section: cython.bint
    pending: Row  # It has no size if there is none.

    def __init__(self, text: memoryview, path: str, sections: list[Section]) -> None:
        self.regions, self.owners, self.inputs = [], [Owner()], RowTable()
        self.numbers = {LINKER: 0, b"<internal>": 0, b"": 0}
        self.unseen = {(each.name, each.address, each.size): i for i, each in enumerate(sections)}

        start = bytes(text[:LONGEST_MARK])
        encoding, unmarked = split_encoding(start)
        text = text[len(start) - len(unmarked) :]
        if encoding != "utf-8":  # PowerShell's `>` writes UTF-16.
            text = memoryview(str(text, encoding, "replace").encode())
        self.rest = Span(cython.cast(Bytes, PyMemoryView_GET_BUFFER(text).buf), len(text))
        whole = self.rest
        if _bytes(self.next_line()).split() == LLD_HEADING:
            self.read_lld()
        else:
            self.rest = whole
            self.read_gnu_regions(path)
            self.read_gnu_sections(path)
        self.flush(cython.NULL)
        self.inputs.sort()
        for section in [sections[i] for i in self.unseen.values()]:
            if section.extent:
                where = f"{section.name} of {section.size} bytes at {section.address:#x}"
                message = f"this map is of another link: it has no {where}"
                raise error("stale-map", message, place=path)

    @cython.cfunc
    @cython.exceptval(check=False)
    def next_line(self) -> Span:
        """Without the blanks at its end, which a terminal adds to what is copied."""
        end = cython.cast(Bytes, find_byte(self.rest.data, ord("\n"), self.rest.size))
        line = Span(self.rest.data, end - self.rest.data if end else self.rest.size)
        _skip(cython.address(self.rest), min(line.size + 1, self.rest.size))
        while line.size and _is_blank(line.data[line.size - 1]):
            line.size -= 1
        return line

    @cython.cfunc
    def read_gnu_regions(self, path: str) -> cython.int:
        table = Span(cython.NULL, 0)
        while True:
            if not self.rest.size:
                raise error("foreign-input", "not a map from fitlink, GNU ld or lld", place=path)
            line = self.next_line()
            if _take(cython.address(line), b"Memory Configuration"):
                table = self.rest
            elif _take(cython.address(line), b"Linker script and memory map"):
                break
        if not table.data:
            raise _incomplete(path)
        table.size -= self.rest.size
        for name, origin, length, attributes in re.findall(GNU_REGION, _bytes(table)):
            if name != b"*default*":
                numbers = int(origin, 16), int(length, 16)
                self.regions.append(ReportRegion(show(name), *numbers, show(attributes)))
        return 0

    @cython.cfunc
    def read_gnu_sections(self, path: str) -> cython.int:
        """An entry is a name, which may be alone on its line, an address and a size."""
        is_whole: cython.bint = False
        is_output: cython.bint = False
        address: u64 = 0
        size: u64 = 0
        moved_to: u64 = 0
        moved_by, name, lone_name = None, Span(cython.NULL, 0), Span(cython.NULL, 0)
        line = Span(cython.NULL, 0)
        rest: SpanRef = cython.address(line)
        while self.rest.size:
            line = self.next_line()
            name, lone_name.size = lone_name, 0
            indent = _take_spaces(rest)
            if indent <= 1:
                is_whole |= not indent and _take(rest, b"OUTPUT(")
                name, is_output = _take_word(rest), not indent
                if not line.size:
                    lone_name = name
                _take_spaces(rest)
            elif indent < GNU_NAME_WIDTH and not name.size:
                continue
            if not (_take(rest, b"0x") and _take_number(rest, cython.address(address))):
                continue
            if _take(rest, b". = "):
                moved_to, moved_by = address, _bytes(line)
            elif not (_take(rest, b"0x") and _take_number(rest, cython.address(size))):
                continue
            elif _is_data(name, line):
                self.add(address, size, b"", item_kinds.SCRIPT_DATA, 0)
            elif not name.size:
                continue
            elif is_output:
                self.start(_bytes(name), address, size)
            elif (word := _bytes(name)) != b"*fill*":
                self.add_input(address, size, word, _bytes(line))
            elif moved_by is not None and address + size == moved_to:
                self.add(address, size, moved_by, kind_of_move(moved_by), 0)
            else:
                self.add(address, size, b"", item_kinds.PADDING, 0)
        if not is_whole:
            raise _incomplete(path)
        return 0

    @cython.cfunc
    def read_lld(self) -> cython.int:
        """A line has an address, a load address, a size and an alignment, and then any text."""
        address: u64 = 0
        size: u64 = 0
        unused: u64 = 0
        line = Span(cython.NULL, 0)
        rest: SpanRef = cython.address(line)
        while self.rest.size:
            line = self.next_line()
            _take_spaces(rest)
            if not (
                _take_number(rest, cython.address(address))
                and _take_number(rest, cython.address(unused))
                and _take_number(rest, cython.address(size))
                and _take_word(rest).size
            ):
                continue
            indent = _take_spaces(rest)
            if indent == 1:
                self.start(_bytes(line), address, size)
            elif indent == 1 + LLD_INDENT:
                self.add_lld_input(address, size, _bytes(line))
        return 0

    @cython.cfunc
    def add_lld_input(self, address: u64, size: u64, text: bytes) -> cython.int:
        label, is_input, name = text.rpartition(b":(")
        if is_input:
            self.add_input(address, size, name.removesuffix(b")"), label)
        elif text.startswith(b". "):
            self.add(address, size, b"", kind_of_move(text.partition(b"=")[2].lstrip()), 0)
        elif text.startswith(DATA_COMMANDS):
            self.add(address, size, b"", item_kinds.SCRIPT_DATA, 0)
        return 0

    @cython.cfunc
    def start(self, name: bytes, address: u64, size: u64) -> cython.int:
        self.flush(cython.NULL)
        number = self.unseen.pop((show(name), address, size), None)
        self.is_in_section, self.pending.section = number is not None, number or 0
        return 0

    @cython.cfunc
    def add_input(self, address: u64, size: u64, name: bytes, label: bytes) -> cython.int:
        if label not in self.numbers:
            path, _, member = label[:-1].rpartition(b"(")
            self.numbers[label] = len(self.owners)
            self.owners.append(Owner(path, member) if path and label[-1:] == b")" else Owner(label))
        owner: Index = self.numbers[label]
        kind: u8 = item_kinds.UNNAMED
        if not owner and not name.startswith((b".rodata", b".srodata")):  # lld's merged strings
            kind = item_kinds.VENEER if _holds_veneers(name) else item_kinds.TABLE
        return self.add(address, size, name, kind, owner)

    @cython.cfunc
    def add(self, address: u64, size: u64, name: bytes, kind: u8, owner: Index) -> cython.int:
        if size:
            self.flush(cython.address(address))
            row = cython.address(self.pending)
            row.address, row.size, row.kind, row.owner = address, size, kind, owner
            row.name = Span(self.inputs.arena.copy(cython.cast(Text, name), len(name)), len(name))
        return 0

    @cython.cfunc
    def flush(self, following: Words) -> cython.int:
        """GNU ld gives a size to a section that was merged away, so each ends at the next."""
        row = cython.address(self.pending)
        if row.size and self.is_in_section:
            if following and following[0] >= row.address:
                row.size = min(row.size, following[0] - row.address)
            added = self.inputs.add(row.section, row.address, row.size, row.name, row.kind)
            added.owner = row.owner
        row.size = 0
        return 0


def _incomplete(path: str) -> Exception:
    return error("damaged-input", "this map lacks its start or its end", place=path)


def _holds_veneers(name: bytes) -> bool:
    return any(word in name for word in (b"stub", b"thunk", b"glue", b"veneer"))


@cython.cfunc
def _is_data(name: Span, rest: Span) -> cython.bint:
    """A rule that matched nothing, such as `*(.ctors)`, looks like the name of what follows it."""
    is_unnamed: cython.bint = not name.size or name.data[name.size - 1] == ord(")")
    return is_unnamed and _bytes(rest).startswith(DATA_COMMANDS)


@cython.cfunc
def _bytes(text: Span) -> bytes:
    return to_bytes(text.data, text.size)


@cython.cfunc
@cython.exceptval(check=False)
def _is_blank(letter: u8) -> cython.bint:
    return letter == ord(" ") or ord("\t") <= letter <= ord("\r")


@cython.cfunc
@cython.exceptval(check=False)
def _skip(text: SpanRef, count: u64) -> u64:
    text.data += count
    text.size -= count
    return count


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _take(text: SpanRef, prefix: Text) -> cython.bint:
    size: u64 = text_length(prefix)
    is_there = size <= text.size and compare_bytes(text.data, prefix, size) == 0
    return _skip(text, size if is_there else 0) != 0


@cython.cfunc
@cython.exceptval(check=False)
def _take_spaces(text: SpanRef) -> u64:
    count: u64 = 0
    while count < text.size and text.data[count] == ord(" "):
        count += 1
    return _skip(text, count)


@cython.cfunc
@cython.exceptval(check=False)
def _take_word(text: SpanRef) -> Span:
    end = cython.cast(Bytes, find_byte(text.data, ord(" "), text.size))
    word = Span(text.data, end - text.data if end else text.size)
    _skip(text, word.size)
    return word


@cython.cfunc
@cython.exceptval(check=False)
def _take_number(text: SpanRef, value: Words) -> cython.bint:
    """A whole word of hexadecimal digits, and the spaces after it."""
    word = _take_word(text)
    number: u64 = 0
    for i in range(word.size):
        letter = word.data[i]
        if ord("0") <= letter <= ord("9"):
            number = number << 4 | letter - ord("0")
        elif ord("a") <= letter <= ord("f"):
            number = number << 4 | letter - ord("a") + 10
        else:
            return False
    value[0] = number
    _take_spaces(text)
    return 0 < word.size <= MOST_DIGITS
