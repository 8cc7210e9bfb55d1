"""A trial link with what only the linker knows of it: its input sections and their relocations."""

from __future__ import annotations

from bisect import bisect_left
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from fitlink.diagnostics import show
from fitlink.dwarf.lines import Ranges
from fitlink.elf import constants as elf
from fitlink.model import kinds
from fitlink.model.handles import SymbolHandle, find_symbol
from fitlink.passes.messages.source_lines import Locator
from fitlink.stack.frames.listing import Disassembly
from fitlink.stack.frames.operations import Branch, Call, Instruction, Jump
from fitlink.stack.machines import machine_for
from fitlink.stack.program import UNWINDING, Executable, Extent

if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.elf.image import Image
    from fitlink.model.handles import SectionHandle
    from fitlink.passes.inputs.loaded import Inputs
    from fitlink.targets.base import Target

THUMB_AHEAD = 4
NEAR_WITHOUT_REGIONS = 1 << 20
SECURE_ENTRY = b"__acle_se_"


class Unproved(Exception):
    """Something that a technique needs could not be shown. The text says what, and where."""


class Reference(NamedTuple):
    """A relocation. `target` leaves out the addend of a named symbol, and Thumb's bit."""

    target: int
    site: int
    symbol: SymbolHandle
    section: SectionHandle
    offset: int


class TrialProgram:
    """It is linked without relaxation or folding, so that each call has its relocation."""

    def __init__(self, inputs: Inputs, target: Target, image: Image) -> None:
        self.inputs, self.graph, self.image = inputs, inputs.graph, image
        self.executable = Executable(image)
        self.machine = machine_for(image)
        self.listing = Disassembly(self.executable, self.machine)
        self.locator = Locator(target.relocator)
        self.outputs = [each for each in inputs.script.outputs() if each.in_memory]
        stored = [section for each in self.outputs if each.stored for section in each.inputs()]
        self.sections = Ranges(
            (one.address, one.address + one.size, one) for one in stored if one.size
        )
        self.references = sorted(self._read_references(), key=attrgetter("target"))
        self.by_site = {reference.site: reference for reference in self.references}
        self._instructions: dict[Extent, dict[int, Instruction]] = {}

    def _read_references(self) -> Iterator[Reference]:
        """Unwind tables only describe code, and the linker's own thunks only pass a call on."""
        for _, _, section in self.sections.rows:
            describes = section.flags & elf.SHF_LINK_ORDER or section.name.startswith(UNWINDING)
            if describes or not section.file.number:
                continue
            for offset, _, number, addend in section.relocations:
                if not number:
                    continue
                symbol = SymbolHandle(self.graph, number)
                site, target = section.address_of(offset), self.start_of(symbol)
                if symbol.type == elf.STT_SECTION:
                    target = self._place_in(symbol.section, symbol.value + addend, site)
                yield Reference(target, site, symbol, section, offset)

    def _place_in(self, section: SectionHandle, offset: int, site: int) -> int:
        """A Thumb branch's addend is short by the distance that the program counter is ahead."""
        executable = self.executable
        if not (executable.thumb_bit and section.flags & elf.SHF_EXECINSTR):
            return section.address_of(max(offset, 0))
        if self.function_at(site) and executable.mode_at(site) == b"t":
            operations = self.listing.at(site).paths[0]
            offset += THUMB_AHEAD * any(
                isinstance(each, Branch | Call | Jump) for each in operations
            )
        return section.address_of(max(offset, 0)) & ~executable.thumb_bit

    def start_of(self, symbol: SymbolHandle) -> int:
        is_code = symbol.type == elf.STT_FUNC or self.function_at(symbol.address)
        return symbol.address & ~self.executable.thumb_bit if is_code else symbol.address

    def references_to(self, start: int, end: int) -> list[Reference]:
        key = attrgetter("target")
        low, high = (bisect_left(self.references, each, key=key) for each in (start, end))
        return self.references[low:high]

    @cached_property
    def entered_from_outside(self) -> set[int]:
        """The addresses that an option or the script names or keeps, and so other code may call."""
        options, script = self.inputs.options, self.inputs.script
        names = [*options.undefined, *options.required, *script.externs]
        symbols = filter(None, (find_symbol(self.graph, name) for name in names))
        found = {self.image.entry, *(symbol.address for symbol in symbols)}
        found |= {one.address for one in self.image.symbols if one.name.startswith(SECURE_ENTRY)}
        if options.gc_keep_exported or options.export_dynamic:
            found |= {one.address for one in self.image.symbols if one.binding != elf.STB_LOCAL}
        for start, end, section in self.sections.rows:
            if section.state & kinds.KEPT or section.flags & elf.SHF_GNU_RETAIN:
                found |= {each.start for each in self.executable.code.between(start, end)}
        for output in self.outputs:
            words = (data for _, size, data in output.literals if size == len(data) >= 4)
            found |= {int.from_bytes(data, "little") for data in words}
        return {address & ~self.executable.thumb_bit for address in found}

    def function_at(self, address: int) -> Extent | None:
        return self.executable.code.at(address)

    def instructions(self, function: Extent) -> dict[int, Instruction]:
        if function not in self._instructions:
            found, address = {}, function.start
            while address < function.end:
                if self.executable.mode_at(address) == b"d":
                    address = max(self.executable.run_end(address), address + 1)
                else:
                    found[address] = self.listing.at(address)
                    address = found[address].end
            self._instructions[function] = found
        return self._instructions[function]

    def constant_bytes(self, address: int, size: int) -> bytes:
        """Up to `size` bytes that the program cannot change, as far as their input section goes."""
        section = self.sections.at(address)
        if section is None or section.flags & elf.SHF_WRITE or self.executable.overlays.at(address):
            return b""
        return self.executable.bytes_at(
            address, min(size, section.address + section.size - address)
        )

    def script_bytes(self, address: int) -> bytes:
        """What a script's `LONG` or the like put at an address, in a section that is not copied."""
        fixed = (each for each in self.outputs if each.stored and each.load_address == each.address)
        rows = (row for each in fixed for row in each.literals)
        return next(
            (data for start, size, data in rows if (start, size) == (address, len(data))), b""
        )

    def share_memory(self, one: int, other: int) -> bool:
        regions = self.inputs.script.regions.values()
        spans = [range(region.origin, region.origin + region.length) for region in regions]
        if not spans:
            return abs(one - other) < NEAR_WITHOUT_REGIONS
        return any(one in span and other in span for span in spans)

    def place(self, address: int) -> str:
        """A line of source, or else a function or a section with its file."""
        section = self.sections.at(address)
        if section is None:
            return f"{address:#x}"
        function = self.function_at(address)
        line = self.locator.source_line(section, address - section.address)
        file = section.file.member or section.file.path
        return line or f"{function.name if function else show(section.name)} in {show(file)}"
