"""For each symbol of each bytecode file: which definition won, and who else can see it.

The compiler may inline, rename or drop whatever it is told that only its own bytecode uses. An
ordinary object sees a symbol if it so much as mentions it. A start-up file that defines a weak
handler refers to the program's handler through that definition.
"""

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.files import Library
from cython.cimports.fitlink.model.graph import Graph, name_of
from cython.cimports.fitlink.native.types import Index, Indices
from cython.cimports.fitlink.passes.inputs.mapped_files import Source

from fitlink.diagnostics import Diagnostic, demangle, show

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.lto.plugins import Bytecode, Unit
    from fitlink.model.files import InputFile
    from fitlink.passes.inputs.loaded import Inputs

DEFINED, WEAK_DEFINED, UNDEFINED, WEAK_UNDEFINED, COMMON = range(5)  # enum ld_plugin_symbol_kind

# enum ld_plugin_symbol_resolution
UNRESOLVED, PREVAILING, PREVAILING_PRIVATE, BEATEN_BY_CODE, BEATEN_BY_BYTECODE = range(1, 6)
IN_BYTECODE, IN_CODE, IN_LIBRARY, PREVAILING_EXPORTED = range(6, 10)

OUTSIDE = cython.declare(Index, 0xFFFFFFFF)  # In place of a unit's number.


@cython.final
@cython.cclass
class Resolutions:
    """`answers` holds a byte for each symbol, of each file, of each unit."""

    graph: Graph
    unit_of: Indices  # For each file, from 1.
    sole_user: Indices  # For each symbol, the unit that alone mentions it.
    overridden: set[int]
    measured: set[tuple[int, int]]
    keep_visible: cython.bint
    relocatable: cython.bint
    duplicates = cython.declare(list, visibility="readonly")
    answers = cython.declare(list, visibility="readonly")
    # The definitions that bytecode won, each with whether the compiler may drop or rename it.
    winners = cython.declare(dict, visibility="readonly")
    # What the compiled objects cannot show: the names that --exclude-libs or a reference hides.
    localized = cython.declare(set, visibility="readonly")
    visibilities = cython.declare(dict, visibility="readonly")

    def __init__(
        self,
        inputs: "Inputs",
        units: "list[Unit]",
        named: list[bytes],
        overridden: list[bytes],
        preserved: "set[InputFile]",
    ) -> None:
        self.graph = inputs.graph
        self.keep_visible = inputs.options.gc_keep_exported
        self.relocatable = inputs.options.relocatable
        self.duplicates, self.winners, self.localized, self.visibilities = [], {}, set(), {}
        self.measured = set()
        self.find_users(units)
        self.overridden = {self.graph.lookup(name) for name in overridden}
        for symbol in self.overridden | {self.graph.lookup(name) for name in named}:
            self.sole_user[symbol] = OUTSIDE
        for file in preserved:
            self.keep_definitions(file.number)
        self.answers = [[self.answer(each, unit.alone) for each in unit.members] for unit in units]

    def find_users(self, units: "list[Unit]") -> None:
        graph = self.graph
        files: Index = len(graph.files)
        self.unit_of = cython.cast(Indices, graph.arena.allocate(files * cython.sizeof(Index)))
        self.sole_user = cython.cast(
            Indices, graph.arena.allocate(graph.symbol_count * cython.sizeof(Index))
        )
        for number, unit in enumerate(units, 1):
            for each in unit.members:
                self.unit_of[each.file.number] = number
        for file in range(files):
            row = graph.objects + file
            user: Index = self.unit_of[file] or OUTSIDE
            for i in range(row.view.first_global, row.view.symbol_count if row.relocatable else 0):
                earlier = self.sole_user[row.symbol_ids[i]]
                self.sole_user[row.symbol_ids[i]] = user if earlier in (0, user) else OUTSIDE

    def keep_definitions(self, file: Index) -> None:
        row = self.graph.objects + file
        for i in range(row.view.first_global, row.view.symbol_count):
            if self.graph.symbols[row.symbol_ids[i]].file == file:
                self.sole_user[row.symbol_ids[i]] = OUTSIDE

    def answer(self, bytecode: "Bytecode", alone: bool) -> bytes:
        file: Index = bytecode.file.number
        is_gcc: cython.bint = not bytecode.reader.is_llvm
        answers = bytearray()
        index: Index
        for index, (name, kind, _, _, in_comdat) in enumerate(bytecode.entries, 1):
            symbol = self.graph.objects[file].symbol_ids[index]
            row = self.graph.symbols + symbol
            if row.other & elf.STV_MASK:
                self.visibilities[name_of(row)] = row.other & elf.STV_MASK
            is_open = alone or (self.relocatable and row.file == file)
            if kind in (UNDEFINED, WEAK_UNDEFINED):
                answers.append(self.of_reference(symbol, file, name))
            elif is_gcc and is_open and kind == WEAK_DEFINED and not in_comdat:
                answers.append(UNRESOLVED)  # The one answer after which gcc leaves it replaceable.
            elif (row.file, row.index) == (file, index):
                answers.append(self.of_winner(symbol, name))
                self.winners[name] = answers[index - 1] == PREVAILING_PRIVATE
            elif kind == COMMON and not is_gcc and self.must_show_size(symbol, file):
                answers.append(PREVAILING)
            else:
                together = self.unit_of[row.file] == self.unit_of[file]
                answers.append(BEATEN_BY_BYTECODE if together else BEATEN_BY_CODE)
                if kind == DEFINED and not in_comdat and row.file != file:
                    winner = self.graph.files[row.file]
                    self.duplicates.append(_duplicate(name, winner, bytecode.file))
        return bytes(answers)

    def must_show_size(self, symbol: Index, file: Index) -> bool:
        """LLVM gives no size for a common symbol, so one of each name is compiled to find it."""
        row, key = self.graph.symbols + symbol, (self.unit_of[file], symbol)
        if row.state == kinds.DEFINED or self.unit_of[row.file] == key[0] or key in self.measured:
            return False
        self.measured.add(key)
        return True

    def of_reference(self, symbol: Index, file: Index, name: bytes) -> int:
        row = self.graph.symbols + symbol
        if row.state >= kinds.COMMON:
            together = self.unit_of[row.file] == self.unit_of[file] and name == name_of(row)
            return IN_BYTECODE if together and symbol not in self.overridden else IN_CODE
        if symbol in self.overridden:
            return IN_CODE
        return IN_LIBRARY if row.state == kinds.IMPORTED else UNRESOLVED

    def of_winner(self, symbol: Index, name: bytes) -> int:
        row = self.graph.symbols + symbol
        if row.flags & kinds.LOCALIZED:
            self.localized.add(name_of(row))
        if self.relocatable or self.sole_user[symbol] == OUTSIDE or b"@" in name:
            return PREVAILING
        if self.keep_visible and not row.other & elf.STV_MASK:
            return PREVAILING
        if row.flags & kinds.EXPORTED:
            demanded = row.flags & (kinds.LISTED | kinds.LIBRARY_REQUIRES)
            return PREVAILING if demanded else PREVAILING_EXPORTED
        return PREVAILING_PRIVATE


def _duplicate(name: bytes, first: object, second: object) -> Diagnostic:
    notes = [f"defined in {first}", f"defined in {second}"]
    message = f"duplicate symbol: {demangle(name)}"
    return Diagnostic("duplicate-symbol", message, notes=notes, symbol=show(name))


def weak_winners(graph: Graph, bytecode: "Bytecode") -> "set[InputFile]":
    """The other files whose definitions replace this one's weak ones."""
    winners = set()
    file: Index = bytecode.file.number
    index: Index
    for index, (_, kind, _, _, in_comdat) in enumerate(bytecode.entries, 1):
        winner = graph.symbols[graph.objects[file].symbol_ids[index]].file
        if kind == WEAK_DEFINED and not in_comdat and winner != file:
            winners.add(graph.files[winner])
    return winners


def settled_names(graph: Graph) -> dict[bytes, list[bytes]]:
    """The imports in use, by their libraries' sonames, and under b"" the common symbols."""
    names: dict[bytes, list[bytes]] = {}
    for symbol in range(graph.symbol_count):
        row = graph.symbols + symbol
        used = row.flags & (kinds.REFERENCED | kinds.LIBRARY_REQUIRES)
        is_open = row.state == kinds.COMMON or (row.state == kinds.IMPORTED and used)
        if is_open and not row.flags & kinds.SCRIPTED:
            file = graph.files[row.file]
            soname = file.soname if isinstance(file, Library) else b""
            names.setdefault(soname, []).append(name_of(row))
    return names


def offset_in(whole: Source, part: Source) -> int:
    return part.span.data - whole.span.data
