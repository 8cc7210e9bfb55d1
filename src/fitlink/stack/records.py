"""What compilers record about frames: a cross-check on decoded code, and the source without it.

A missing record means that the frame is unknown, never that it is empty.
"""

from collections.abc import Iterator

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.stack.facts import Facts
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.summary import FrameProblem, Site, Summary
from fitlink.stack.frames.unwinding import FrameTable
from fitlink.stack.program import Executable

# The AI Engine's relocations for calls and branches are its first ones. By generation.
AIE_JUMP_TYPES = {2: range(9), 3: range(8)}


def read_stack_sizes(program: Executable) -> dict[int, int]:
    """Each record of `.stack_sizes` is a function's address, and its frame as a ULEB128."""
    image, sizes = program.image, dict[int, int]()
    for section in image.sections:
        if section.name != b".stack_sizes":
            continue
        data, position = bytes(image.contents(section)), 0
        while position < len(data):
            start = int.from_bytes(data[position : position + program.word], "little")
            position, size = position + program.word, 0
            for shift in range(0, 70, 7):
                if position >= len(data):
                    raise image.damaged("a record of .stack_sizes is cut short")
                size |= (data[position] & 0x7F) << shift
                position += 1
                if data[position - 1] < 0x80:
                    break
            start &= ~program.thumb_bit
            sizes[start] = max(size, sizes.get(start, 0))
    return sizes


def read_unwinding(program: Executable) -> dict[tuple[int, int], int]:
    """The frame that call frame information gives each range of code."""
    image, pointer, found = program.image, program.cpu.dwarf_stack_pointer, {}
    for name in (b".eh_frame", b".debug_frame"):
        section = image.section(name)
        if section and pointer is not None and not section.flags & elf.SHF_COMPRESSED:
            data, is_eh_frame = bytes(image.contents(section)), name == b".eh_frame"
            table = FrameTable(
                data, section.address, program.word, pointer, is_eh_frame=is_eh_frame
            )
            for (start, end), frame in table.frames().items():
                tag = start & program.thumb_bit
                found[start - tag, end - tag] = frame
    return found


class CrossChecked:
    """Decoded summaries, each raised to the recorded frame if that is larger."""

    def __init__(self, functions: Functions) -> None:
        self.functions, self.arguments = functions, functions.arguments
        self.program = functions.listing.program
        self.sizes, self.unwinding = read_stack_sizes(self.program), read_unwinding(self.program)
        self.summaries: dict[int, Summary] = {}

    def __getitem__(self, start: int) -> Summary:
        if start not in self.summaries:
            self.summaries[start] = self.check(start, self.functions[start])
        return self.summaries[start]

    def check(self, start: int, summary: Summary) -> Summary:
        function = self.program.functions.get(start)
        described = self.unwinding.get((start, function.end), 0) if function else 0
        recorded = max(self.sizes.get(start, 0), described)
        if recorded <= summary.frame or summary.problems:
            return summary
        name = self.program.name_at(start)
        remark = (
            f"{name} has a frame of {recorded} bytes as recorded, not {summary.frame} as decoded"
        )
        return summary.with_frame(recorded, remark)


class RecordedFunctions:
    """Summaries of AI Engine code: frames from `.stack_sizes`, and calls from relocations.

    A call through a register leaves no relocation. So a function whose address is taken has no
    bound until the plan says who calls it.
    """

    arguments: tuple[str, ...] = ()

    def __init__(self, facts: Facts) -> None:
        self.facts, self.program = facts, facts.program
        self.sizes = read_stack_sizes(self.program)
        self.calls: dict[int, list[tuple[int, int]]] = {}
        taken = set()
        for place, target, is_jump in self.references():
            caller, callee = self.program.code.at(place), self.program.code.at(target)
            if is_jump and caller and (callee != caller or target == caller.start):
                self.calls.setdefault(caller.start, []).append(
                    (place, callee.start if callee else target)
                )
            elif not is_jump and callee and target == callee.start:
                taken.add(target)
        given = (fact for caller, fact in facts.calls.items() if isinstance(caller, int))
        named = (name for fact in given for name in fact.value)
        self.unexplained = sorted(taken - {start for name in named for start in facts.find(name)})

    def references(self) -> Iterator[tuple[int, int, bool]]:
        image = self.program.image
        jumps = AIE_JUMP_TYPES.get(image.flags & 7)
        tables = [section for section in image.sections if section.type == elf.SHT_RELA]
        if jumps is None:
            raise error("no-decoder", "cannot measure the stack of AIE1 code", place=image.name)
        if not tables and len(self.program.functions) > 1:
            raise error(
                "no-relocations",
                "AI Engine calls are found from relocations, and this file has kept none",
                place=image.name,
                notes=["link it with --emit-relocs"],
            )
        for table in tables:
            if (
                table.info < len(image.sections)
                and image.sections[table.info].flags & elf.SHF_ALLOC
            ):
                for place, kind, index, addend in image.read_relocations(table):
                    if index >= len(image.symbols):
                        raise image.damaged("a relocation names a symbol that is missing")
                    # Code and data have separate memories, so an address alone does not tell.
                    symbol = image.symbols[index]
                    if kind in jumps or self.is_code(symbol.section):
                        yield place, symbol.address + addend, kind in jumps

    def is_code(self, index: int) -> bool:
        sections = self.program.image.sections
        return index < len(sections) and bool(sections[index].flags & elf.SHF_EXECINSTR)

    def __getitem__(self, start: int) -> Summary:
        summary = Summary(frame=self.sizes.get(start, 0))
        summary.sites = [Site(place, summary.frame, to) for place, to in self.calls.get(start, ())]
        if start not in self.sizes:
            summary.problems.append(FrameProblem("frame", start, "no record in .stack_sizes"))
        if self.unexplained:
            names = ", ".join(map(self.program.name_at, self.unexplained))
            summary.problems.append(FrameProblem("hidden call", start, names))
        summary.remarks.append("no frame grows at run time beyond its record in .stack_sizes")
        return summary
