"""The `ar` format as GNU and LLVM write it for ELF: plain or thin, with a 32- or 64-bit index."""

from __future__ import annotations

from fitlink.diagnostics import LinkError, error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.files import Buffer

MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"
HEADER_SIZE = 60
INDEX_WORD_SIZES = {b"/": 4, b"/SYM64/": 8}
LONG_NAMES = b"//"
BSD_NAME = b"#1/"


class Member:
    """A member's bytes are `size` long at `offset`. A thin archive's are in the file `name`."""

    def __init__(self, name: bytes, header: int, offset: int, size: int) -> None:
        self.name = name
        self.header = header
        self.offset = offset
        self.size = size


class Archive:
    def __init__(self, data: Buffer, name: str) -> None:
        self.data = memoryview(data)
        self.name = name
        self.thin = self.data[: len(THIN_MAGIC)] == THIN_MAGIC
        self.index: Member | None = None
        self.long_names = b""
        self.first = len(MAGIC)
        while self.first < len(self.data):
            member = self._header_at(self.first)
            if not _is_table(member.name):
                break
            self._check_extent(member)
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
        while position < len(self.data):
            member = self.member_at(position)
            if not member.name.startswith(b"__.SYMDEF"):
                yield member
            position = member.offset if self.thin else _even(member.offset + member.size)

    def member_at(self, position: int) -> Member:
        member = self._header_at(position)
        if not self.thin:
            self._check_extent(member)
        name = member.name
        if name.startswith(BSD_NAME) and name[len(BSD_NAME) :].isdigit():
            length = min(int(name[len(BSD_NAME) :]), member.size)
            name = bytes(self.contents(member)[:length]).rstrip(b"\0")
            member.offset += length
            member.size -= length
        elif name.startswith(b"/") and (digits := name[1:].rstrip(b" /")).isdigit():
            end = self.long_names.find(b"\n", int(digits))
            if end < 0:
                raise self.damaged(f"the member at offset {position} has no name")
            name = self.long_names[int(digits) : end]
        member.name = name.removesuffix(b"/")
        return member

    def _header_at(self, position: int) -> Member:
        header = bytes(self.data[position : position + HEADER_SIZE])
        size = header[48:58].strip()
        if header[58:] != b"`\n" or not size.isdigit():
            raise self.damaged(f"no member header at offset {position}")
        return Member(header[:16].rstrip(), position, position + HEADER_SIZE, int(size))

    def _check_extent(self, member: Member) -> None:
        if member.offset + member.size > len(self.data):
            raise self.damaged(f"the member at offset {member.header} is cut short")


def _is_table(name: bytes) -> bool:
    return name in INDEX_WORD_SIZES or name == LONG_NAMES


def _even(offset: int) -> int:
    return offset + offset % 2
