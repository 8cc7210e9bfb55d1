"""Writes small relocatable objects, and objects round a blob of bytes that it never touches.

ELF finds everything by offset, so the headers and tables can all come first. An object is then a
small *head* followed by the blob, which can be streamed or mapped from wherever it lies.
"""

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.elf.layouts import MAGIC, layouts_for

PAGE_SIZE = 4096
EV_CURRENT = 1
STACK_NOTE = b".note.GNU-stack"
# Half of what a signed 32-bit offset spans, which leaves the other half to the program.
HUGE = 1 << 30


class Machine:
    """The fields of the file header that say which other objects an object can be linked with."""

    # GNU ld makes the stack executable if an object lacks `.note.GNU-stack`. But it also warns if
    # only some have it, and gcc writes none for bare-metal Arm.
    stack_note = True
    implicit_addends = False  # Whether its relocation tables are REL, and not RELA.
    large_flag = 0  # For a section that code must not expect to be near.

    def __init__(
        self, number: int, word_size: int, flags: int = 0, os_abi: int = 0, abi_version: int = 0
    ) -> None:
        self.number = number
        self.word_size = word_size
        self.flags = flags
        self.os_abi = os_abi
        self.abi_version = abi_version


class _Section:
    def __init__(self, name: bytes, kind: int, flags: int, alignment: int, data: bytes) -> None:
        self.name = name
        self.kind = kind
        self.flags = flags
        self.alignment = alignment
        self.data = bytearray(data)
        self.link = self.info = self.entry_size = self.name_offset = 0


class ObjectWriter:
    """An object in the making. Define local symbols before global ones, as ELF orders them."""

    _SYMBOLS, _NAMES = 1, 2

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._layouts = layouts_for(machine.word_size)
        self._names = bytearray(1)
        self._sections = [_Section(b"", elf.SHT_NULL, 0, 0, b"")]
        self.add_section(b".symtab", 0, machine.word_size, kind=elf.SHT_SYMTAB)
        self.add_section(b".strtab", 0, 1, kind=elf.SHT_STRTAB)
        self._symbols = self._sections[self._SYMBOLS]
        self._symbols.link = self._NAMES
        self._symbols.entry_size = self._layouts.symbol.size
        self._symbols.data += bytes(self._layouts.symbol.size)
        self._symbols.info = 1

    def add_section(
        self,
        name: bytes,
        flags: int,
        alignment: int,
        data: bytes = b"",
        kind: int = elf.SHT_PROGBITS,
    ) -> int:
        self._sections.append(_Section(name, kind, flags, alignment, data))
        return len(self._sections) - 1

    def add_symbol(
        self,
        name: bytes,
        section: int,
        value: int = 0,
        size: int = 0,
        kind: int = elf.STT_NOTYPE,
        binding: int = elf.STB_GLOBAL,
        visibility: int = elf.STV_DEFAULT,
    ) -> int:
        table, index = self._symbols, len(self._symbols.data) // self._symbols.entry_size
        where, what = (value, size), (binding << 4 | kind, visibility, section)
        fields = what + where if self.machine.word_size == 8 else where + what
        table.data += self._layouts.symbol.pack(self._add_name(name), *fields)
        if binding == elf.STB_LOCAL:
            table.info = index + 1
        return index

    def add_relocations(self, section: int, rows: list[tuple[int, int, int, int]]) -> None:
        """Add rows of (offset, type, symbol, addend). An implicit addend is in the section."""
        layouts, implicit = self._layouts, self.machine.implicit_addends
        layout = layouts.rel if implicit else layouts.rela
        data = b"".join(
            layout.pack(offset, symbol << layouts.symbol_shift | kind, *[addend] * (not implicit))
            for offset, kind, symbol, addend in rows
        )
        prefix, kind = (b".rel", elf.SHT_REL) if implicit else (b".rela", elf.SHT_RELA)
        name = prefix + self._sections[section].name
        index = self.add_section(name, elf.SHF_INFO_LINK, self.machine.word_size, data, kind)
        table = self._sections[index]
        table.link, table.info, table.entry_size = self._SYMBOLS, section, layout.size

    def name_sections(self) -> None:
        """Put the names of the sections so far in the string table, ahead of any later names."""
        for section in self._sections:
            section.name_offset = section.name_offset or self._add_name(section.name)

    def to_bytes(self) -> bytes:
        return self._join(*self._lay_out())

    def _lay_out(self) -> tuple[bytearray, list[tuple[int, int]]]:
        """What follows the section table, and the offset and size of each section."""
        self.name_sections()
        self._sections[self._NAMES].data = self._names
        body, extents = bytearray(), [(0, 0)]
        for section in self._sections[1:]:
            body += bytes(-len(body) % self.machine.word_size)
            extents.append((self._body_start() + len(body), len(section.data)))
            body += section.data
        return body, extents

    def _body_start(self) -> int:
        return self._layouts.header.size + len(self._sections) * self._layouts.section.size

    def _join(self, body: bytearray, extents: list[tuple[int, int]]) -> bytes:
        rows = map(self._section_header, self._sections, extents)
        return b"".join([self._file_header(), *rows, body])

    def _file_header(self) -> bytes:
        machine, layouts = self.machine, self._layouts
        identity = [machine.word_size // 4, elf.ELFDATA2LSB, EV_CURRENT]
        return layouts.header.pack(
            MAGIC + bytes([*identity, machine.os_abi, machine.abi_version]),
            *(elf.ET_REL, machine.number, EV_CURRENT),
            *(0, 0, layouts.header.size),  # No entry or segments. The section table comes next.
            *(machine.flags, layouts.header.size, 0, 0),
            *(layouts.section.size, len(self._sections), self._NAMES),
        )

    def _section_header(self, section: _Section, extent: tuple[int, int]) -> bytes:
        return self._layouts.section.pack(
            *(section.name_offset, section.kind, section.flags, 0, *extent),
            *(section.link, section.info, section.alignment, section.entry_size),
        )

    def _add_name(self, name: bytes) -> int:
        if not name:
            return 0
        self._names += name + b"\0"
        return len(self._names) - len(name) - 1


class Wrapper(ObjectWriter):
    """An object whose section `BLOB` holds the `size` bytes that follow the head.

    A blob above `HUGE` is marked large where the ABI has a flag for that, and its default section
    is then `.lrodata`.
    """

    BLOB = 3

    def __init__(
        self,
        machine: Machine,
        size: int,
        section: bytes = b"",
        alignment: int = 1,
        flags: int = elf.SHF_ALLOC,
    ) -> None:
        super().__init__(machine)
        self.size = size
        self._check_fits(size)
        if size > HUGE:
            flags |= machine.large_flag
        self.add_section(section or (b".lrodata" if size > HUGE else b".rodata"), flags, alignment)
        if machine.stack_note:
            self.add_section(STACK_NOTE, 0, 1)

    def head(self) -> bytes:
        """Everything before the blob. One of a page or more starts on a page, to copy fast."""
        body, extents = self._lay_out()
        start = self._body_start()
        boundary = PAGE_SIZE if self.size >= PAGE_SIZE else self._sections[self.BLOB].alignment
        body += bytes(-(start + len(body)) % min(boundary, PAGE_SIZE))
        extents[self.BLOB] = (start + len(body), self.size)
        self._check_fits(sum(extents[self.BLOB]))
        return self._join(body, extents)

    def _check_fits(self, extent: int) -> None:
        if extent >> 8 * self.machine.word_size:
            message = f"{self.size} bytes do not fit in an object for a 32-bit target"
            raise error("blob-too-large", message, size=self.size)


def binary_head(path: bytes, size: int, machine: Machine) -> bytes:
    """The head of the object that `-b binary` makes of a file, with GNU ld's section and names."""
    stem = b"_binary_" + b"".join(
        letter if letter.isalnum() else b"_" for letter in (bytes([byte]) for byte in path)
    )
    section = b".ldata" if size > HUGE else b".data"
    wrapper = Wrapper(machine, size, section, flags=elf.SHF_ALLOC | elf.SHF_WRITE)
    wrapper.add_symbol(stem + b"_start", Wrapper.BLOB)
    wrapper.add_symbol(stem + b"_end", Wrapper.BLOB, size)
    wrapper.add_symbol(stem + b"_size", elf.SHN_ABS, size)
    return wrapper.head()
