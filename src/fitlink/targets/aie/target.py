"""AMD's AI Engine, as the Peano compiler builds for it: the generations AIE2 and AIE2P.

An instruction bundle is a little-endian integer of 4 to 16 bytes. A relocation points at a bundle's
first byte, and its type says how long the bundle is and where in it the operand lies. All are
absolute, type 0 is as real as any other, and each generation numbers them afresh.

Code and data have separate memories, which a host fills before it starts the core at address 0.
"""

from __future__ import annotations

from fitlink.diagnostics import Diagnostic, foreign_input, show
from fitlink.model import kinds
from fitlink.model.handles import sections_of
from fitlink.placement.aie import BANK_SECTION, DEVICES
from fitlink.targets.base import Target, unsigned
from fitlink.targets.cpus import AieCpu
from fitlink.targets.relocate import ANY, Relocator, Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from fitlink.model.files import InputFile
    from fitlink.model.graph import Graph
    from fitlink.model.options import Options
    from fitlink.model.statements import OutputSection

GENERATION = 7  # In e_flags.
GENERATIONS = {1: "aie1", 2: "aie2", 3: "aie2p", 4: "aie2ps"}
ADDRESS = unsigned(20)

# Operands: slices of the value, each with its distance from the operand's lowest bit.
JUMP = ((0, 20, 0),)
LONG = ((0, 12, 0), (12, 20, 19))
LOW_8 = ((0, 8, 0),)
LOW_11 = ((0, 11, 0),)
SPLIT_10 = ((0, 1, 0), (1, 9, 3))
SPLIT_11 = ((0, 6, 0), (6, 5, 12))

# The types in order from 0. Each is BYTES:BIT, the bundle's length and the operand's lowest bit.
BUNDLES = {
    "aie2": (
        (JUMP, "16:45 6:23 8:29 10:29 10:50 12:29 12:50 12:54 14:50"),
        (LOW_11, "16:101 4:16 6:37 8:53 10:69 12:85 14:101"),
        (SPLIT_11, "16:53 4:10 6:10 8:37 8:10 10:10 10:37 10:58 12:37 12:58 12:62 14:58"),
        (SPLIT_10, "16:31 4:8 6:8 8:15 8:40 10:15 10:40 10:36 12:15 12:40 12:36 14:35 14:36"),
        (LONG, "16:31 6:9 8:15 10:15 10:36 12:15 12:36 12:40 14:36"),
    ),
    "aie2p": (
        (JUMP, "16:45 6:23 10:29 10:50 12:29 12:50 12:54 14:50"),
        (LOW_11, "16:117 4:16 6:37 8:53 10:69 12:85 14:101"),
        (SPLIT_11, "16:53 4:10 6:11 6:31 8:37 8:10 10:10 10:37 10:58 12:37 12:58 12:62 14:58"),
        (LOW_11, "16:32 4:9 6:10 8:16 8:41 10:16 10:41 10:37 12:16 12:41 12:37 14:36 14:37"),
        (LONG, "16:31 6:9 10:15 10:36 12:15 12:36 12:40 14:36"),
        (LOW_8, "16:30 4:7 6:8 8:14 8:39 10:14 10:39 10:35 12:14 12:39 12:35 14:34 14:35"),
    ),
}


def _table(generation: str) -> Table:
    rows = [
        (int(size), ADDRESS, tuple((source, width, int(bit) + at) for source, width, at in operand))
        for operand, places in BUNDLES[generation]
        for size, _, bit in (place.partition(":") for place in places.split())
    ]
    # Data comes last: an address and a word, each once as bytes and once as an aligned word.
    rows += [(4, ADDRESS, JUMP), (4, ANY, ())] * 2
    table = Table("R_AIE_", len(rows), len(rows))
    for number, (size, limits, slices) in enumerate(rows):
        table.add(number, str(number), kinds.SYMBOL, kinds.FROM_ZERO, size, limits, slices)
    return table


def generation_of(files: Iterable[InputFile]) -> str:
    """An object with no generation in its flags, such as embedded data, goes with any."""
    marked = {file.flags & GENERATION: file for file in files if file.flags & GENERATION}
    found = [(GENERATIONS.get(mark, f"generation {mark}"), file) for mark, file in marked.items()]
    name, place = (found[0][0], str(found[0][1])) if found else ("aie1", "")
    if len(found) > 1:
        raise foreign_input(found[1][1], f"built for {found[1][0]}, but {place} is for {name}")
    if name not in BUNDLES:
        advice = "for another linker, `fitlink place` writes a script or a BCF file"
        message = f"fitlink links for {' and '.join(BUNDLES)}, and not for {name}"
        raise foreign_input(place, message, advice)
    return name


class Aie(Target):
    cpu = AieCpu()
    relocator_class = Relocator

    known_flags = GENERATION

    # A segment spans no gap, since the host would write over the buffer that lies there.
    page_size = common_page_size = 1
    image_base = 0
    always_bare_metal = True
    needs_plan = True
    # aie-rt's loader takes all p_memsz bytes from the file, unless p_filesz is 0 in data memory.
    loader_copies_zeros = True

    def __init__(self, graph: Graph, options: Options) -> None:
        self.preset = generation_of(graph.files)
        self.device = DEVICES[self.preset]
        self.relocations = _table(self.preset)
        super().__init__(graph, options)
        self.stack_alignment = self.device.alignment

    def inspect(self, objects: list[InputFile], properties: dict[int, int]) -> None:
        """Old AIE1 objects name no generation, and number their relocations in their own way."""
        first = next(file for file in self.graph.files if file.flags & GENERATION)
        self.flags = first.flags
        for file in (each for each in objects if not each.flags & GENERATION):
            sections = sections_of(self.graph, file)
            if self.has_code(file) or any(each.relocations for each in sections):
                message = f"built for aie1 or for no generation, but {first} is for {self.preset}"
                raise foreign_input(file, message)

    def adjust(self, outputs: list[OutputSection]) -> bool:
        self.diagnostics = list(self._outside_banks(outputs)) if self.options.check_sections else []
        return False

    def _outside_banks(self, outputs: list[OutputSection]) -> Iterator[Diagnostic]:
        """Paired lookup tables in one bank give wrong results, so a script must keep them apart."""
        for section in (each for output in outputs if output.allocated for each in output.inputs()):
            name, start = show(section.name), section.address
            if section.size and (match := BANK_SECTION.fullmatch(name)):
                banks = {self.device.bank_at(start), self.device.bank_at(start + section.size - 1)}
                if banks != {int(match[1])}:
                    yield Diagnostic(
                        "wrong-bank",
                        f"{name} must lie in bank {match[1]}, and is at {start:#x} to "
                        f"{start + section.size:#x}",
                        place=str(section.file),
                        notes=["give it a region inside that bank, or let --plan place it"],
                    )
