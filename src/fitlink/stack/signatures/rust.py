"""The types of the calls in Rust's `core::fmt`, whose DWARF may have none.

A `Formatter` writes and pads by calls of `write_str` and `write_char` on a `dyn Write`. `write`
also calls the function that formats each argument, which it does not take from a virtual table.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING

from fitlink.diagnostics import LinkError, show
from fitlink.dwarf.images import sections_of
from fitlink.dwarf.tree import Entry, read_entries, unit_offsets
from fitlink.elf import constants as elf
from fitlink.stack.signatures import declarations as dwarf

if TYPE_CHECKING:
    from fitlink.stack.indexes.counters import WholeProgram

# As rustc mangles them, in the legacy way and in v0.
MODULE = "4core3fmt"
CORE = r"(_ZN|_R[A-Z]\w{0,16}?Cs[^\W_]+_)" + MODULE
METHODS = r"(9Formatter\d+(pad|write_str|write_char|write_formatted_parts)|11PostPadding5write)"
PADS = re.compile(CORE + r"(NtB[^\W_]*_)?" + METHODS)
WRITES = re.compile(CORE + r"(5write|2rt(NtB[^\W_]*_)?8Argument3fmt)(17h|\.|$)")
# A virtual table has a destructor, a size and an alignment, and then the methods.
SIZE, ALIGNMENT, WRITE_STR, WRITE_CHAR, WRITE_FMT = range(1, 6)
INLINED, LINKAGE_NAME = 0x1D, 0x6E  # A tag and an attribute (DWARF 5, section 7.5).


class Formatting:
    def __init__(self, pointers: WholeProgram) -> None:
        self.pointers, self.program = pointers, pointers.program
        self.is_used = any(MODULE in name for name in self.program.addresses)
        self.test_at = cache(self.find_test)

    def may_reach(self, start: int, site: int, callee: int) -> bool:
        test = self.test_at(start, site)
        return test is None or test(callee)

    def find_test(self, start: int, site: int) -> Callable[[int], bool] | None:
        """Whether a call may reach a function, if the call is one of those above."""
        names = self.authors(start, site) if self.is_used and self.tables else []
        if names and all(map(PADS.match, names)):
            return self.writers.__contains__
        if names and all(map(WRITES.match, names)):
            return lambda callee: callee not in self.only_write_fmt
        return None

    # Whose call it is

    def authors(self, start: int, site: int) -> list[str]:
        """The functions whose source may have a call. One that was folded has several names."""
        names = self.pointers.facts.names_at(start)
        if self.is_apart:
            return names
        if len(names) > 1 or (scope := self.scope_at(start, site)) is None:
            return []
        # A call that stands for two has no line. They may be those of a writer that was inlined,
        # unless the same copy of a method still has a virtual call of its own.
        name, witnesses = self.linkage_name(scope), [site]
        if PADS.match(name):
            sites = self.pointers.source[start].sites
            indirect = (one.address for one in sites if not isinstance(one.target, int))
            witnesses += (one for one in indirect if self.scope_at(start, one) is scope)
        return [name] if any(map(self.pointers.lines.at, witnesses)) else []

    def scope_at(self, start: int, site: int) -> Entry | None:
        scopes = reversed(self.scopes.get(start, []))
        return next((one for one in scopes if any(a <= site < b for a, b in one.ranges)), None)

    @cached_property
    def is_apart(self) -> bool:
        """LTO makes `write` local, and may inline it in the program, or the program in it."""
        symbols = (one for one in self.program.image.symbols if one.binding == elf.STB_GLOBAL)
        return any(WRITES.match(show(one.name)) for one in symbols)

    @cached_property
    def entries(self) -> dict[int, Entry]:
        with suppress(LinkError):
            sections = sections_of(self.program.image)
            units = (read_entries(sections, offset) for offset in unit_offsets(sections))
            return {one.offset: one for unit in units for one in unit}
        return {}

    @cached_property
    def scopes(self) -> dict[int, list[Entry]]:
        """By its start, each function and then all that is inlined in it, from the outside in."""
        found: dict[int, list[Entry]] = {}
        scopes: list[Entry] = []
        for entry in (one for one in self.entries.values() if one.ranges):
            if entry.tag == dwarf.SUBPROGRAM:
                scopes = found[entry.ranges[0][0] & ~1] = [entry]
            elif entry.tag == INLINED:
                scopes.append(entry)
        return found

    def linkage_name(self, entry: Entry) -> str:
        for attribute in (dwarf.ORIGIN, dwarf.SPECIFICATION):
            offset = entry.attributes.get(attribute)
            entry = self.entries.get(offset, entry) if isinstance(offset, int) else entry
        name = entry.attributes.get(LINKAGE_NAME)
        return show(name) if isinstance(name, bytes) else ""

    # What it may reach

    @cached_property
    def tables(self) -> list[int]:
        """Each address at which there may be a virtual table of `Write`."""
        program, word = self.program, self.program.word
        starts = (place - WRITE_STR * word for place in program.pointers)
        return [start for start in starts if self.may_be_table(start)]

    def may_be_table(self, start: int) -> bool:
        program, word = self.program, self.program.word
        size, alignment = (program.read(start + slot * word, word) for slot in (SIZE, ALIGNMENT))
        if not isinstance(size, int) or not isinstance(alignment, int):
            return False
        has_methods = all(start + one * word in program.pointers for one in (WRITE_CHAR, WRITE_FMT))
        return has_methods and alignment.bit_count() == 1 and not size % alignment

    def places(self, *slots: int) -> Iterator[int]:
        return (start + slot * self.program.word for start in self.tables for slot in slots)

    @cached_property
    def writers(self) -> set[int]:
        return {self.program.pointers[place] for place in self.places(WRITE_STR, WRITE_CHAR)}

    @cached_property
    def only_write_fmt(self) -> set[int]:
        pointers, places = self.program.pointers, set(self.places(WRITE_FMT))
        elsewhere = {start for place, start in pointers.items() if place not in places}
        return set(pointers.values()).difference(elsewhere, self.writers, self.pointers.stored)
