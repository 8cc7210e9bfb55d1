"""Measuring the trials of one link, which differ only in what depends on the stack's size.

The walk of each function records the addresses that it asks about. The next trial keeps its summary
if nothing has changed at any of them, and if the functions that changed look the same to callers.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import starmap

from fitlink.elf import constants as elf
from fitlink.elf.image import Image, SectionHeader
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.listing import Disassembly
from fitlink.stack.frames.operations import Instruction
from fitlink.stack.frames.summary import Summary
from fitlink.stack.program import Executable

CHUNK = 64
LONGEST_UNKNOWN = 18  # What may have been read of an unknown instruction: an `it` block.


class TracedProgram(Executable):
    """Every question about an address begins by finding its section."""

    def __init__(self, image: Image) -> None:
        self.asked: set[tuple[int, int]] = set()  # Each address, with a size.
        super().__init__(image)

    def section_at(self, address: int) -> SectionHeader | None:
        self.asked.add((address, 1))
        return super().section_at(address)

    def bytes_at(self, address: int, size: int) -> bytes:
        self.asked.add((address, size))
        return super().bytes_at(address, size)


class TracedListing(Disassembly):
    program: TracedProgram

    def at(self, address: int) -> Instruction:
        instruction = super().at(address)
        size = instruction.end - address
        self.program.asked.add((address, size if size > 1 else LONGEST_UNKNOWN))
        return instruction

    def decode_run(self, start: int) -> None:
        """It reads ahead, and only the instructions that a walk reaches count."""
        asked, self.program.asked = self.program.asked, set()
        super().decode_run(start)
        self.program.asked = asked


class TracedFunctions(Functions):
    def __init__(self, program: TracedProgram) -> None:
        super().__init__(program)
        self.program = program
        self.listing = TracedListing(program, self.listing.machine)
        self.asked: dict[int, set[tuple[int, int]]] = {}
        self.shape = shape_of(program)

    def walk(self, start: int) -> Summary:
        of_caller = self.program.asked
        self.program.asked = self.asked[start] = set()
        try:
            summary = super().walk(start)
            # The listing is asked for an instruction only by the first walk that comes to it.
            for (first, _, _), block in summary.blocks.items():
                self.program.asked.add((first, self.listing.at(block.last).end - first))
            return summary
        finally:
            self.program.asked = of_caller

    def inherit(self, earlier: "TracedFunctions") -> None:
        old, new = earlier.program, self.program
        if earlier.shape != self.shape:
            return
        changed = sorted({*changed_places(old, new), *moved_symbols(old, new)})
        moved = moved_memory(old, new)

        def has_changed(address: int, size: int = 1) -> bool:
            count = bisect_left(changed, address + size) - bisect_left(changed, address)
            return count > 0 or address in moved

        stale = []
        for start, summary in earlier.summaries.items():
            asked = earlier.asked[start]
            if any(starmap(has_changed, asked)) or any(map(has_changed, summary.constants)):
                stale.append(start)
            else:
                self.summaries[start], self.asked[start] = summary, asked
        if any(contract_of(self[one]) != contract_of(earlier.summaries[one]) for one in stale):
            self.summaries.clear()


def contract_of(summary: Summary) -> list[object]:
    """All that a caller's walk learns: what holds of the callee, and its sets of registers."""
    return [value for value in vars(summary).values() if isinstance(value, bool | frozenset)]


def shape_of(program: Executable) -> tuple[object, ...]:
    """What any walk may depend on. A trial that changes it is measured afresh."""
    stored = [
        (one.address, one.size, one.flags, program.is_read_only(one))
        for one in with_contents(program)
    ]
    tables = program.tables.all, program.pointers, program.relocated, program.vectors
    code = program.functions, program.addresses, program.mark_starts, program.marks
    return stored, tables, code, program.fixed_registers, program.image.entry


def with_contents(program: Executable) -> list[SectionHeader]:
    return [section for section in program.sections if section.type != elf.SHT_NOBITS]


def changed_places(old: Executable, new: Executable) -> Iterator[int]:
    """The addresses that hold other bytes."""
    for first, second in zip(with_contents(old), with_contents(new), strict=True):
        before, after = bytes(old.image.contents(first)), bytes(new.image.contents(second))
        for start in range(0, len(before), CHUNK):
            if before[start : start + CHUNK] == after[start : start + CHUNK]:
                continue
            for offset in range(start, min(start + CHUNK, len(before))):
                if before[offset] != after[offset]:
                    yield first.address + offset


def moved_symbols(old: Executable, new: Executable) -> Iterator[int]:
    yield from (address for _, address in old.labels.items() ^ new.labels.items())
    yield from (address for address, _ in old.outside.items() ^ new.outside.items())
    yield from {*old.empty_arrays} ^ {*new.empty_arrays}


def moved_memory(old: Executable, new: Executable) -> range:
    """From the first section or variable that moved or grew to the end of the last."""
    before, after = (
        {(one.address, one.address + one.size) for one in program.sections}
        | {(one.start, one.end) for one in program.objects.all}
        for program in (old, new)
    )
    ends = [end for extent in before ^ after for end in extent]
    return range(min(ends, default=0), max(ends, default=0))


class TrialReader:
    def __init__(self) -> None:
        self.earlier: TracedFunctions | None = None

    def read(self, trial: Image) -> tuple[Executable, Functions | None]:
        """The program, and its functions if it has a decoder."""
        program = TracedProgram(trial)
        if program.cpu.decoder:
            functions = TracedFunctions(program)
            if self.earlier:
                functions.inherit(self.earlier)
            self.earlier = functions
        return program, self.earlier
