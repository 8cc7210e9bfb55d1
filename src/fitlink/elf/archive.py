"""The `ar` format as GNU and LLVM write it for ELF: plain or thin, with a 32- or 64-bit index."""

from __future__ import annotations

import cython
from cython.cimports.cpython.memoryview import PyMemoryView_GET_BUFFER
from cython.cimports.fitlink.elf.archive import HEADER_SIZE
from cython.cimports.fitlink.native.bytes import compare_bytes, find_byte, fits, span_of, to_bytes
from cython.cimports.fitlink.native.types import Bytes, Span, Text, i64, u8, u64

from fitlink.diagnostics import LinkError, error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.files import Buffer

MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"
NAME_SIZE = cython.declare(u64, 16)
SIZE_FIELD = cython.declare(u64, 48)
END_FIELD = cython.declare(u64, 58)
SPACES = cython.declare(Text, b" \t\n\v\f\r")
INDEX_WORD_SIZES = {b"/": 4, b"/SYM64/": 8}
LONG_NAMES = b"//"
BSD_NAME = b"#1/"


class Member:
    """A member's bytes are `size` long at `offset`. A thin archive's are in the file `name`."""

    def __init__(self, name: bytes, header: u64, offset: u64, size: u64) -> None:
        self.name = name
        self.header = header
        self.offset = offset
        self.size = size


class Archive:
    def __init__(self, data: Buffer, name: str) -> None:
        self.data = memoryview(data)
        self.start = cython.cast(Bytes, PyMemoryView_GET_BUFFER(self.data).buf)
        self.size = len(self.data)
        self.name = name
        self.thin = self.data[: len(THIN_MAGIC)] == THIN_MAGIC
        self.index: Member | None = None
        self.long_names = b""
        self.first = len(MAGIC)
        while self.first < self.size:
            member = self.header_at(self.first)
            if not _is_table(member.name):
                break
            self.check_extent(member)
            if member.name == LONG_NAMES:
                self.long_names = bytes(self.contents(member))
            else:
                self.index = member
            self.first = _even(member.offset + member.size)

    def damaged(self, problem: str) -> LinkError:
        return error("damaged-input", f"damaged archive: {problem}", place=self.name)

    def contents(self, member: Member) -> memoryview:
        return self.data[member.offset : member.offset + member.size]

    def members(self) -> Iterator[Member]:
        position = self.first
        while position < self.size:
            member = self.member_at(position)
            if not member.name.startswith(b"__.SYMDEF"):
                yield member
            position = member.offset if self.thin else _even(member.offset + member.size)

    def member_at(self, position: u64) -> Member:
        member = self.header_at(position)
        if not self.thin:
            self.check_extent(member)
        name, field = member.name, self.start + position
        start = _decimal(field + 1, _trim(field + 1, field + len(name), b" /"))
        if name.startswith(b"/") and start >= 0:
            names = span_of(self.long_names)
            text = names.data + min(start, names.size)
            end = cython.cast(Bytes, find_byte(text, ord("\n"), names.data + names.size - text))
            if not end:
                raise self.damaged(f"the member at offset {position} has no name")
            name = to_bytes(text, end - text)
        elif name.startswith(BSD_NAME) and name[len(BSD_NAME) :].isdigit():
            length = min(int(name[len(BSD_NAME) :]), member.size)
            name = bytes(self.contents(member)[:length]).rstrip(b"\0")
            member.offset += length
            member.size -= length
        member.name = name[:-1] if name.endswith(b"/") else name
        return member

    def header_at(self, position: u64) -> Member:
        header = self.start + position
        size = member_size(header) if fits(position, HEADER_SIZE, self.size) else -1
        if size < 0:
            raise self.damaged(f"no member header at offset {position}")
        name = to_bytes(header, _trim(header, header + NAME_SIZE, SPACES) - header)
        return Member(name, position, position + HEADER_SIZE, size)

    def check_extent(self, member: Member) -> cython.int:
        if not fits(member.offset, member.size, self.size):
            raise self.damaged(f"the member at offset {member.header} is cut short")
        return 0


def member_size(header: Bytes) -> i64:
    """The size that a member's header gives, or -1 if these bytes are no header."""
    start, end = header + SIZE_FIELD, header + END_FIELD
    if end[0] != ord("`") or end[1] != ord("\n"):
        return -1
    while start < end and _is_one_of(start[0], SPACES):
        start += 1
    return _decimal(start, _trim(start, end, SPACES))


def skip_tables(archive: Span) -> u64:
    """Where the first member is, after the index and the long names, or 0 if this is no archive."""
    if archive.size < 8 or compare_bytes(archive.data, b"!<arch>\n", 8):
        return 0
    position: u64 = 8
    while fits(position, HEADER_SIZE, archive.size):
        header = archive.data + position
        if header[0] != ord("/") or header[1] not in b" /S" or member_size(header) < 0:
            break
        position += HEADER_SIZE + (member_size(header) + 1 & ~1)
    return position


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _decimal(start: Bytes, end: Bytes) -> i64:
    """A number of at most 16 digits, or -1 if there is none."""
    number: i64 = 0 if start < end else -1
    for i in range(end - start):
        if not ord("0") <= start[i] <= ord("9"):
            return -1
        number = 10 * number + start[i] - ord("0")
    return number


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _trim(start: Bytes, end: Bytes, padding: Text) -> Bytes:
    """Where some bytes end, less their padding."""
    while start < end and _is_one_of(end[-1], padding):
        end -= 1
    return end


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_one_of(byte: u8, choices: Text) -> cython.bint:
    while choices[0] and choices[0] != byte:
        choices += 1
    return bool(choices[0])


def _is_table(name: bytes) -> bool:
    return name in INDEX_WORD_SIZES or name == LONG_NAMES


def _even(offset: int) -> int:
    return offset + offset % 2
