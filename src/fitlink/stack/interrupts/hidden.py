"""Functions whose addresses the link stored with something added, so that no word shows them.

A link knows of each from its relocations. In another linker's output only a tag can be recognised,
so a call that may undo any other sum has no bound.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Set
from functools import cached_property
from typing import TYPE_CHECKING

from fitlink.elf import constants as elf
from fitlink.stack.dataflow.unaligned import is_loaded_in_pieces
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.operations import Signal
from fitlink.stack.program import LOWEST_DISTINCT_ADDRESS

if TYPE_CHECKING:
    from fitlink.stack.flow.answers import Flow

TAGS = (-3, -2, -1, 1, 2, 3)  # What fits in the low bits of an aligned address.


class HiddenAddresses:
    def __init__(
        self,
        functions: Functions,
        live: Collection[int],
        mentioned: Set[int],
        flow: Callable[[], Flow | None],
    ) -> None:
        self.functions, self.live, self.mentioned, self.flow = functions, live, mentioned, flow
        self.program = functions.listing.program
        self.computed: dict[int, set[int]] = {}  # The calls of what each function itself computes.

    def may_be_called(self, start: int, site: int) -> bool:
        from fitlink.stack.flow.answers import DECODERS, computed_in
        from fitlink.stack.flow.origins import COMPUTED, FAR, PLAINLY

        provenance = self.program.provenance
        # Other CPUs' relocations name a static function only by its section.
        if provenance and not provenance.has_offsets and self.program.cpu.decoder in DECODERS:
            return False
        # A trap's handler adds to the address that it returns to, to skip an instruction.
        paths = self.functions.listing.at(site).paths
        if any(isinstance(operation, Signal) for path in paths for operation in path):
            return False
        if is_loaded_in_pieces(self.functions, start, site):
            return False
        marks = flow.marks.get(site, 0) if (flow := self.flow()) else COMPUTED
        if marks & PLAINLY:
            return bool(marks & FAR or provenance or self.tagged)
        if marks & COMPUTED and start not in self.computed:
            has_tags = bool(self.tagged or (provenance and provenance.has_offsets))
            self.computed[start] = computed_in(self.functions, start, with_tags=has_tags)
        return bool(marks & COMPUTED) and site in self.computed[start]

    def surely_tagged(self) -> Iterator[int]:
        """Those that no number is likely to be mistaken for."""
        program = self.program
        if not program.provenance:
            for value, start in self.tagged.items():
                if value >= LOWEST_DISTINCT_ADDRESS and value > start | program.thumb_bit:
                    yield start
            return
        for place, pointer in program.provenance.tagged:
            owner, tagged = program.code.at(place), program.function_at(pointer)
            if tagged is not None and (owner is None or owner.start in self.live):
                yield tagged

    @cached_property
    def tagged(self) -> dict[int, int]:
        """The words that are a tag away from a function whose address is not otherwise taken."""
        program, others = self.program, self.program.functions.keys() - self.mentioned
        near = {(start | program.thumb_bit) + tag: start for start in others for tag in TAGS}
        found = sorted(near.keys() & self.words())
        return {value: near[value] for value in found if program.function_at(value) is None}

    def words(self) -> Iterator[int]:
        """What variables and constants start with, and the addresses that code forms."""
        program, word = self.program, self.program.word
        for start, end, _ in program.objects.all:
            section, first = program.section_at(start), start + -start % word
            if section and section.type != elf.SHT_NOBITS:
                data = program.bytes_at(first, end - first)
                rows = program.image.layouts.word.iter_unpack(data[: len(data) // word * word])
                yield from (value for (value,) in rows)
        for start in self.live:
            own = program.code.at(start)  # RISC-V forms every address from that of its own code.
            constants = self.functions[start].constants
            yield from (one for one in constants if program.code.at(one) != own)
