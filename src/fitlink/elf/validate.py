"""Refusing the sections and symbols of an object that are not in the tables of `elf.known`."""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.elf.view import ElfSymbolRef, HeaderRef, ViewRef, damaged, string_in
from cython.cimports.fitlink.native.bytes import text_to_bytes
from cython.cimports.fitlink.native.types import Text, u64

from fitlink.diagnostics import error, show
from fitlink.elf import known


class Validator:
    def __init__(self, types: tuple[int, ...], flags: int, removed_flags: int, marks: int) -> None:
        """The arguments are the processor's own section types and flags, and bits of st_other."""
        ranges = [*known.SECTION_TYPES, *[(each, each) for each in types]]
        self.type_ranges: list[list[int]]
        self.is_known_symbol: list[bool]
        self.range_count = len(ranges)
        for i, (first, last) in enumerate(ranges):
            self.type_ranges[i][0], self.type_ranges[i][1] = first, last
        self.first_user_type = known.FIRST_USER_TYPE
        self.removed_flags = known.REMOVED_FLAGS | removed_flags
        self.known_flags = known.SECTION_FLAGS | flags | self.removed_flags
        self.known_marks = elf.STV_MASK | marks
        for binding, types in known.SYMBOL_TYPES.items():
            for kind in types:
                self.is_known_symbol[binding << 4 | kind] = True

    def check_section(self, view: ViewRef, header: HeaderRef) -> cython.int:
        """Check a section whose bytes would go into the output."""
        if header.type != elf.SHT_PROGBITS:
            self.check_type(view, header)
            # Its bytes hold the indexes of symbols or strings, which a link changes.
            if header.link and not header.flags & elf.SHF_LINK_ORDER:
                refuse_section(view, header, "has the type {:#x} and an sh_link", header.type)
        if header.flags & ~self.known_flags:
            refuse_section(view, header, "has the flag {:#x}", header.flags & ~self.known_flags)
        if header.flags & elf.SHF_ALLOC and header.flags & elf.SHF_COMPRESSED:
            refuse_section(view, header, "is both loaded and compressed", 0)
        return 0

    def check_type(self, view: ViewRef, header: HeaderRef) -> cython.int:
        for i in range(self.range_count):
            if self.type_ranges[i][0] <= header.type <= self.type_ranges[i][1]:
                return 0
        if header.type < self.first_user_type or header.flags & elf.SHF_ALLOC:
            refuse_section(view, header, "has the type {:#x}", header.type)
        return 0

    def refuse_symbol(self, view: ViewRef, entry: ElfSymbolRef) -> cython.int:
        binding, kind = entry.info >> 4, entry.info & 15
        if binding not in known.SYMBOL_TYPES:
            problem = f"the binding {binding}"
        elif not self.is_known_symbol[entry.info]:
            problem = f"the type {kind} and the binding {binding}"
        elif entry.other & ~self.known_marks:
            problem = f"{entry.other & ~self.known_marks:#x} in st_other"
        else:
            return damaged(view, "a global symbol is among the local ones")
        name = show(text_to_bytes(string_in(view, view.symbol_names, entry.name)))
        message = f"not supported: the symbol {name} has {problem}"
        raise error("foreign-input", message, place=show(text_to_bytes(view.label)))


def refuse_section(view: ViewRef, header: HeaderRef, problem: Text, value: u64) -> cython.int:
    name = show(text_to_bytes(string_in(view, view.section_names, header.name)))
    message = f"not supported: the section {name} {show(problem).format(value)}"
    raise error("foreign-input", message, place=show(text_to_bytes(view.label)))
