"""Finding what refers into a section of containers.

An object says it all in symbols and relocations. A linked file has lost the relocations of its
code, and one that is not position-independent those of its data too, so there the instructions and
words that can hold an address are searched. What is only a guess pins a container where it is,
and keeps it whole if it points inside.

Compilers refer to a container only from its wrapper, which the GPU's runtime is given. A program
that has the address in any other way may have the size too, which nothing marks. So such a
container stays whole if its size is among the numbers in the file.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from struct import Struct
from typing import NamedTuple

from fitlink.containers.entry import printable
from fitlink.containers.pruning.pieces import CHUNK, release
from fitlink.containers.pruning.scanning import (
    find_fields,
    find_operands,
    find_page_pairs,
    moved_numbers,
    numbers_in,
)
from fitlink.containers.pruning.tally import refusal
from fitlink.containers.pruning.x86_operands import targets_of
from fitlink.elf import constants as elf
from fitlink.elf.image import Image, SectionHeader

EM_X86_64, EM_AARCH64 = 62, 183
WORD, DISPLACEMENT, SHORT_ADDRESS = Struct("<q"), Struct("<i"), Struct("<I")
ADDRESSES = 1 << 64
ROW_SIZE = 24  # Of a symbol, of a relocation and of a wrapper record.
SECTION_AT, VALUE_AT, SIZE_AT = 6, 8, 16  # In a symbol.
SYMBOL_AT, ADDEND_AT = 12, 16  # In a relocation.
WRAPPER_SECTIONS = (b".nvFatBinSegment", b".hipFatBinSegment")
CONTAINER_SECTIONS = (b".hip_fatbin", b".nv_fatbin", b"__nv_relfatbin")
NO_POINTERS = (b".eh_frame", b".gcc_except_table", *CONTAINER_SECTIONS)
MOST_PADDING = 8  # A program's array may end in a NUL, or be rounded up.
ANDROID_RELOCATIONS = (0x60000001, 0x60000002, 0x6FFFFF00)
OVERLAP = 256  # More than any sequence of instructions that is searched for.

# The mask, value and length of x86-64 opcodes that are followed by an address.
LEA = (0xC7FFFB, 0x058D48, 3)
MOVABS = (0xF8FE, 0xB848, 2)
FROM_RIP = (0xC7, 0x05, 1)  # The ModRM byte of any instruction.
ANY = (0, 0, 0)
LONGEST_IMMEDIATE = 4  # Of those that follow a displacement.


class Machine(NamedTuple):
    page_size: int  # The largest that Linux uses.
    relative: int  # The dynamic relocation that adds the load address.
    from_end: tuple[int, ...] = ()  # In code, these count from the end of their four bytes.


MACHINES = {
    EM_X86_64: Machine(4 << 10, relative=8, from_end=(2, 4, 9, 41, 42)),
    EM_AARCH64: Machine(64 << 10, relative=1027),
}


class Reference(NamedTuple):
    """A field at file offset `at` that holds `target - base`, plus something that stays.

    Both are offsets in the section of containers. A base of None lies outside it.
    """

    user: str
    at: int
    target: int
    base: int | None = None
    layout: Struct = WORD


class References:
    """All the references into one section."""

    def __init__(self, image: Image, index: int) -> None:
        self.image, self.index, self.section = image, index, image.sections[index]
        self.machine = MACHINES[image.machine]
        self.is_linked = image.type != elf.ET_REL
        self.address = self.section.address if self.is_linked else 0
        self.fields: dict[int, Reference] = {}
        self.reached: set[int] = set()  # Offsets that the running program gets from those fields.
        self.fixed: dict[int, int] = {}  # Those that it gets from code that is not rewritten.
        self.guessed: set[int] = set()  # Those that may be only numbers.
        self.direct: set[int] = set()  # Those that it has, or exports, other than in a wrapper.
        self.symbols: dict[int, dict[int, int]] = {}  # Their offsets, by table and row.
        for number, table in enumerate(image.sections):
            if table.type in (elf.SHT_SYMTAB, elf.SHT_DYNSYM):
                self.symbols[number] = dict(self.add_symbols(table))
        for section in image.sections:
            self.add_relocations(section)
            if self.is_linked and section.flags & elf.SHF_ALLOC:
                self.add_unrelocated(section)

    def reason_to_keep(self, start: int, size: int) -> str | None:
        """Why the container at these bytes must stay whole, if it must."""
        guesses = self.sorted_guesses
        after = bisect_right(guesses, start)
        if after < len(guesses) and (inside := guesses[after] - start) < size:
            return f"the program may use its byte {inside}; link with --keep-gpu to prune it"
        is_direct = start in self.direct or start in self.fixed or start in self.guessed
        if is_direct and not self.numbers.isdisjoint(range(size, size + MOST_PADDING + 1)):
            return f"the program has its address, and may have a copy of its size, {size}"
        return None

    @cached_property
    def sorted_guesses(self) -> list[int]:
        return sorted(self.guessed)

    @cached_property
    def numbers(self) -> set[int]:
        """Those in code, data and absolute symbols that could be a container's size."""
        image, span = self.image, self.section.size + MOST_PADDING + 1
        found = {symbol.address for symbol in image.symbols if symbol.section == elf.SHN_ABS}
        for section in image.sections:
            is_loaded = section.type == elf.SHT_PROGBITS and section.flags & elf.SHF_ALLOC
            if is_loaded and not section.name.startswith(NO_POINTERS):
                found |= numbers_in(image.contents(section), span)
                if image.machine == EM_AARCH64 and section.flags & elf.SHF_EXECINSTR:
                    found |= moved_numbers(image.contents(section), 0, span)
        return found

    @cached_property
    def wrappers(self) -> list[SectionHeader]:
        return [each for each in self.image.sections if each.name in WRAPPER_SECTIONS]

    def in_wrapper(self, address: int) -> bool:
        return any(0 <= address - each.address < each.size for each in self.wrappers)

    def refuse(self, reason: str) -> Exception:
        return refusal(f"{self.image.name}:({printable(self.section.name)})", reason)

    def find(self, table: SectionHeader, step: int, *field: int) -> Iterator[int]:
        """The file offsets of a table's rows with a field in a range: see `find_fields`."""
        rows, most = self.image.contents(table), CHUNK // step * step
        for start in range(0, len(rows), most):
            for at in find_fields(rows[start : start + most + WORD.size], step, *field):
                if at < most:
                    yield table.offset + start + at
            release(rows, min(most, len(rows) - start))

    def find_addresses(self, table: SectionHeader, step: int, field: int) -> Iterator[int]:
        return self.find(table, step, field, WORD.size, self.address, self.section.size + 1)

    def read(self, layout: Struct, at: int) -> tuple[int, ...]:
        return layout.unpack(self.image.read(at, layout.size, "a table"))

    def add_symbols(self, table: SectionHeader) -> Iterator[tuple[int, int]]:
        for row in self.symbol_rows(table):
            at = table.offset + row * ROW_SIZE
            _, info, *_, value, size = self.read(self.image.layouts.symbol, at)
            offset = value - self.address
            user = f"symbol {row} of {printable(table.name)}"
            self.fields[at + VALUE_AT] = Reference(user, at + VALUE_AT, offset)
            self.fields[at + SIZE_AT] = Reference(user, at + SIZE_AT, offset + size, offset)
            if table.type == elf.SHT_DYNSYM:
                self.reached.add(offset)
            if info >> 4 != elf.STB_LOCAL and (table.type == elf.SHT_DYNSYM or not self.is_linked):
                self.direct.add(offset)
            yield row, offset

    def symbol_rows(self, table: SectionHeader) -> Iterator[int]:
        if self.index < elf.SHN_LORESERVE:
            for at in self.find(table, ROW_SIZE, SECTION_AT, 2, self.index, 1):
                yield (at - table.offset) // ROW_SIZE
        for other in self.image.sections:
            if other.type == elf.SHT_SYMTAB_SHNDX and self.image.linked_section(other) is table:
                for at in self.find(other, 4, 0, 4, self.index, 1):
                    yield (at - other.offset) // 4

    def add_relocations(self, table: SectionHeader) -> None:
        if table.type in (elf.SHT_REL, elf.SHT_CREL, *ANDROID_RELOCATIONS) and table.size:
            raise self.refuse(f"the relocations in {printable(table.name)} are not RELA or RELR")
        if table.type == elf.SHT_RELR:
            for place in self.packed_places(table):
                self.add_pointer(self.file_offset(place), place)
        if table.type != elf.SHT_RELA:
            return
        is_dynamic = self.is_linked and table.flags & elf.SHF_ALLOC
        if table.info == self.index or (
            is_dynamic and any(self.find(table, ROW_SIZE, 0, 8, self.address, self.section.size))
        ):
            raise self.refuse(f"{printable(table.name)} relocates the containers themselves")
        self.add_symbolic(table)
        for at in self.find_addresses(table, ROW_SIZE, ADDEND_AT) if is_dynamic else ():
            place, info, addend = self.read(self.image.layouts.rela, at)
            if info == self.machine.relative:
                self.add_pointer(at + ADDEND_AT, place)
                if self.read(WORD, stored := self.file_offset(place)) == (addend,):
                    self.add_pointer(stored, place)

    def add_symbolic(self, table: SectionHeader) -> None:
        symbols = self.symbols.get(table.link)
        if not symbols:
            return
        sections = self.image.sections
        relocated = sections[table.info if table.info < len(sections) else 0]
        in_code = relocated.flags & elf.SHF_EXECINSTR
        first = min(symbols)
        for at in self.find(table, ROW_SIZE, SYMBOL_AT, 4, first, max(symbols) - first + 1):
            place, info, addend = self.read(self.image.layouts.rela, at)
            symbol, kind = divmod(info, 1 << 32)
            if symbol in symbols:
                bias = DISPLACEMENT.size if in_code and kind in self.machine.from_end else 0
                user = f"the relocation for {place:#x} in {printable(table.name)}"
                target = symbols[symbol] + addend + bias
                self.fields[at + ADDEND_AT] = Reference(
                    user, at + ADDEND_AT, target, symbols[symbol]
                )
                self.reached.add(target)
                is_loaded = (table.flags | relocated.flags) & elf.SHF_ALLOC
                wraps = self.in_wrapper(place) if self.is_linked else relocated in self.wrappers
                if is_loaded and not wraps:
                    self.direct.add(target)

    def packed_places(self, table: SectionHeader) -> Iterator[int]:
        """The addresses in a RELR table whose words point into the section."""
        candidates = {
            section.address + at - section.offset
            for section in self.image.sections
            if section.flags & elf.SHF_WRITE and section is not self.section
            for at in self.find_addresses(section, WORD.size, 0)
        }
        words = self.image.contents(table)
        address = 0
        for (word,) in self.image.layouts.word.iter_unpack(words[: len(words) // 8 * 8]):
            address, bits, count = (address, word >> 1, 63) if word & 1 else (word, 1, 1)
            if not word & 1 and 0 <= address - self.address < self.section.size:
                raise self.refuse(f"{printable(table.name)} relocates the containers themselves")
            covered = range(address, address + count * WORD.size, WORD.size)
            for place in candidates.intersection(covered):
                if bits >> (place - address) // WORD.size & 1:
                    yield place
            address = covered.stop

    def file_offset(self, address: int) -> int:
        for segment in self.image.segments:
            if segment.type == elf.PT_LOAD and 0 <= address - segment.address < segment.file_size:
                return segment.offset + address - segment.address
        raise self.refuse(f"the pointer at {address:#x} is not in the file")

    def add_pointer(self, at: int, place: int) -> None:
        """The word at file offset `at` gives the value of the pointer at the address `place`."""
        target = self.read(WORD, at)[0] - self.address
        self.add_address(Reference(f"the pointer at {place:#x}", at, target))
        if not self.in_wrapper(place):
            self.direct.add(target)

    def add_address(self, reference: Reference) -> None:
        """A bare address at the section's end may as well mean the start of the next."""
        end = self.address + self.section.size
        if reference.target == self.section.size and any(
            other.address == end and other.size and other.flags & elf.SHF_ALLOC
            for other in self.image.sections
        ):
            if any(self.section.size in each.values() for each in self.symbols.values()):
                raise self.refuse(f"{reference.user} may mean its end, or the next one's start")
            return
        self.fields[reference.at] = reference
        self.reached.add(reference.target)

    def add_unrelocated(self, section: SectionHeader) -> None:
        if section.type != elf.SHT_PROGBITS or section is self.section:
            return
        is_code = section.flags & elf.SHF_EXECINSTR
        if is_code:
            code = self.image.contents(section)
            for start in range(0, len(code), CHUNK):
                chunk = code[start : start + CHUNK + OVERLAP]
                self.add_code(chunk, section.address + start, section.offset + start)
                if self.image.machine == EM_X86_64:
                    self.add_operands(section, start, chunk)
                release(code, len(chunk))
        if self.image.type != elf.ET_EXEC or section.name.startswith(NO_POINTERS):
            return
        if section.name in WRAPPER_SECTIONS:
            self.add_wrappers(section)
        elif not is_code:
            self.add_words(section, 1)  # A packed structure may hold a pointer at any byte.
        elif self.image.machine == EM_AARCH64:
            self.add_words(section, 4)  # Its literals lie among its instructions.

    def add_wrappers(self, section: SectionHeader) -> None:
        for at in self.find_addresses(section, WORD.size, 0):
            if (at - section.offset) % ROW_SIZE:
                self.add_pointer(at, section.address + at - section.offset)
            else:
                self.guessed.add(self.read(WORD, at)[0] - self.address)

    def add_words(self, section: SectionHeader, step: int) -> None:
        """Guess at addresses of 64 bits every `step` bytes, and at aligned ones of 32 bits."""
        for layout, stride in ((WORD, step), (SHORT_ADDRESS, SHORT_ADDRESS.size)):
            places = self.find(section, stride, 0, layout.size, self.address, self.section.size + 1)
            self.guessed.update(self.read(layout, at)[0] - self.address for at in places)

    def add_code(self, code: memoryview, address: int, offset: int) -> None:
        span = self.section.size + 1
        if self.image.machine == EM_AARCH64:
            pairs = find_page_pairs(code, address % ADDRESSES, self.address, span)
            self.fixed.update((target - self.address, address + at) for at, target in pairs)
            if self.image.type == elf.ET_EXEC:  # As in clang's large code model.
                moved = moved_numbers(code, self.address, span)
                self.guessed.update(target - self.address for target in moved)
            return
        low = self.address - address - DISPLACEMENT.size
        for at in find_operands(code, *LEA, low % ADDRESSES, span, 1):
            target = DISPLACEMENT.unpack_from(code, at)[0] + at - low
            if 0 <= target < span:
                user = f"the instruction at {address + at - LEA[2]:#x}"
                self.add_address(Reference(user, offset + at, target, None, DISPLACEMENT))
                self.direct.add(target)
        # The larger code models count from the GOT.
        if got := self.image.section(b".got.plt") or self.image.section(b".got"):
            low = self.address - got.address
            for at in find_operands(code, *MOVABS, low % ADDRESSES, span, 0):
                self.guessed.add(int.from_bytes(code[at : at + 8], "little", signed=True) - low)

    def add_operands(self, section: SectionHeader, start: int, chunk: memoryview) -> None:
        """Only the few places whose bytes would name the section are decoded."""
        span, is_fixed = self.section.size + 1, self.image.type == elf.ET_EXEC
        low = self.address - section.address - start - DISPLACEMENT.size - LONGEST_IMMEDIATE
        places = find_operands(chunk, *FROM_RIP, low % ADDRESSES, span + LONGEST_IMMEDIATE, 1)
        if is_fixed:
            places += find_operands(chunk, *ANY, self.address, span, 0)
        code = self.image.contents(section)
        for at in places:
            if section.offset + start + at not in self.fields:
                for target in targets_of(code, start + at, section.address, is_fixed):
                    if 0 <= target - self.address < span:
                        self.guessed.add(target - self.address)
