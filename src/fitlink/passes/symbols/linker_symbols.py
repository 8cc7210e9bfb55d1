"""The symbols that scripts and the linker define. They are declared here, and layout sets them."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.elf import constants as elf
from cython.cimports.fitlink.model import kinds
from cython.cimports.fitlink.model.graph import Graph
from cython.cimports.fitlink.model.statements import Assignment, OutputSection, Script

from fitlink.diagnostics import Diagnostic, error, show
from fitlink.model.handles import (
    SectionHandle,
    SymbolHandle,
    add_local,
    add_section,
    find_symbol,
    global_symbol,
)
from fitlink.model.statements import DOT
from fitlink.script.evaluator import Evaluator, layout_expressions, symbol_assignments, symbols_in
from fitlink.synthetic.sections import GOT_SYMBOL, SyntheticSections

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from fitlink.model.options import Options
    from fitlink.model.statements import Expression
    from fitlink.targets.base import Target

THREAD_BASE = b"_TLS_MODULE_BASE_"
VISIBILITIES = ("default", "internal", "hidden", "protected")  # In the order of their numbers.


@cython.final
@cython.cclass
class Declarations:
    """The symbols that a layout assigns, and what they were before."""

    graph: Graph
    assignments: list[tuple[Assignment, bytes | None]]  # Those that take effect.
    essential: list[Expression]  # What the layout depends on, whichever symbols are used.
    placeholders: dict[bytes, SectionHandle]
    evaluated: list[Expression] = cython.declare(list, visibility="readonly")
    overridden = cython.declare(
        dict[bytes, tuple[SectionHandle, int] | None], visibility="readonly"
    )
    symbols = cython.declare(dict[bytes, SymbolHandle], visibility="readonly")
    relative = cython.declare(set[bytes], visibility="readonly")
    collected = cython.declare(set[bytes], visibility="readonly")
    roots: list[int] = cython.declare(list, visibility="readonly")  # The sections that are read.

    def __init__(self, graph: Graph, options: Options, script: Script, code_bit: int) -> None:
        statements = [*script.statements, *[each for each in script.overwrites if each.orphan]]
        self.graph = graph
        self.overridden = {}
        self.symbols = {}
        self.placeholders = {}
        self.collected = set()
        self.essential = layout_expressions(statements)
        for region in script.regions.values():
            self.essential += region.origin_expression, region.length_expression
        for segment in script.segments or ():
            self.essential += filter(None, (segment.load_start, segment.flags_expression))
        assignments = symbol_assignments(statements)
        self.evaluated = self.essential + [each.value for each, _ in assignments if each.active]
        self._activate([each for each, _ in assignments])
        self.assignments = [pair for pair in assignments if pair[0].active]
        self.roots = self._sections_read(self.evaluated)
        for assignment, _ in self.assignments:
            self._declare(assignment)
        self.relative = self._moving(options, script, code_bit)
        for name in self.symbols:
            self._place(name)

    @cython.cfunc
    def _sections_read(self, expressions: list[Expression]) -> list[int]:
        used = {name: None for each in expressions for name in symbols_in(each)}
        return [symbol.section.id for name in used if (symbol := find_symbol(self.graph, name))]

    @cython.cfunc
    def _activate(self, assignments: list[Assignment]) -> None:
        """The first PROVIDE of a symbol takes effect if it is used and nothing else defines it.

        A later `a -= 4` only adjusts it.
        """
        provides = {each.name: each for each in reversed(assignments) if each.provide}
        for each in assignments:
            competes = not each.provide and each.name in provides
            if competes and each.name not in symbols_in(each.value):
                del provides[each.name]
        pending = [name for each in self.evaluated for name in symbols_in(each, needed=True)]
        for name in provides:
            symbol = find_symbol(self.graph, name)
            if symbol and symbol.flags & (kinds.REFERENCED | kinds.LIBRARY_REQUIRES):
                pending.append(name)
        while pending:
            provide = provides.pop(pending.pop(), None)
            symbol = find_symbol(self.graph, provide.name) if provide else None
            if provide and not (symbol and symbol.defined):
                provide.active = True
                self.evaluated.append(provide.value)
                pending += symbols_in(provide.value, needed=True)

    @cython.cfunc
    def _declare(self, assignment: Assignment) -> None:
        name = assignment.name
        if name not in self.symbols:
            symbol = self.symbols[name] = global_symbol(self.graph, name)
            self.overridden[name] = (symbol.section, symbol.value) if symbol.defined else None
            symbol.mark(kinds.SCRIPTED)
        if assignment.hidden:
            self.symbols[name].hide()

    @cython.cfunc
    def _moving(self, options: Options, script: Script, code_bit: int) -> set[bytes]:
        if all([each.value == DOT for each, _ in self.assignments]):  # As in the default layout.
            return set(self.symbols)
        from fitlink.script.movement import moving_symbols

        state = Evaluator(self.graph, script, options, code_bit)
        state.overridden = self.overridden
        return moving_symbols(state, self.assignments, {})

    @cython.cfunc
    def _place(self, name: bytes) -> None:
        place = kinds.FILE_HEADER if name in self.relative else kinds.ABSOLUTE
        self.symbols[name].define(kinds.DISCARDED if name in self.collected else place, 0)

    def check_movement(self, state: Evaluator) -> Iterator[Diagnostic]:
        """A condition may choose between an address and a number only after scanning."""
        if not state.conditions or not state.options.position_independent:
            return
        from fitlink.script.movement import moving_symbols

        misjudged = moving_symbols(state, self.assignments, state.conditions) ^ self.relative
        places = {each.name: each.place for each, _ in self.assignments}
        for name in sorted(misjudged - self.collected):
            if self.symbols[name].flags & (kinds.REFERENCED | kinds.EXPORTED):
                message = f"whether {show(name)} is an address or a number depends on the layout"
                notes = ["position-independent output needs both sides of '?' to be of one kind"]
                yield Diagnostic("script", message, place=places[name], notes=notes)

    def begin_collection(self) -> list[int]:
        """Return the roots of garbage collection. `a = b` is none: it keeps b only if a is used.

        Until `end_collection`, a is in a section of its own, which has a relocation against b.
        """
        graph = self.graph
        reads: dict[bytes, list[int]] = {}
        assigned: set[bytes] = set()
        for assignment, _ in self.assignments:
            for name in symbols_in(assignment.value):
                if original := name not in assigned and self.overridden.get(name):
                    symbol = add_local(graph, b"", original[0].id, 0).id
                else:
                    symbol = graph.lookup(name)
                reads.setdefault(assignment.name, []).append(symbol)
            assigned.add(assignment.name)
        for name, symbols in reads.items():
            section = add_section(graph, name, elf.SHT_NULL, elf.SHF_ALLOC)
            self.placeholders[name] = section
            graph.sections[section.id].state = 0
            section.relocations = [(0, 0, symbol, 0) for symbol in symbols]
            self.symbols[name].define(section.id, 0)
        read = [self.overridden.get(name) for each in self.essential for name in symbols_in(each)]
        return self._sections_read(self.essential) + [place[0].id for place in read if place]

    def end_collection(self) -> None:
        """An unused symbol is left out if its value needs a section that is gone."""
        users: dict[int, list[bytes]] = {}
        for name, section in self.placeholders.items():
            if section.live:
                continue
            for row in section.relocations:
                users.setdefault(SymbolHandle(self.graph, row[2]).section.id, []).append(name)
        own = {section.id for section in self.placeholders.values()}
        gone = [
            number
            for number in users.keys() - own
            if number >= kinds.FIRST_SECTION
            and not SectionHandle(self.graph, number).state & (kinds.LIVE | kinds.SCRIPT_DISCARDED)
        ]
        while gone:
            for name in users.pop(gone.pop(), ()):
                self.collected.add(name)
                gone.append(self.placeholders[name].id)
        for name, section in self.placeholders.items():
            section.relocations = []
            self.graph.sections[section.id].state = kinds.SCRIPT_DISCARDED
            self._place(name)


def define_if_used(
    graph: Graph, name: bytes, section: int, *, hidden: bool = True
) -> SymbolHandle | None:
    """Define a symbol at a section's start, if something refers to it and nothing defines it."""
    symbol = find_symbol(graph, name)
    uses = kinds.REFERENCED | (0 if hidden else kinds.LIBRARY_REQUIRES)
    if symbol is None or symbol.defined or not symbol.flags & uses:
        return None
    symbol.define(section, 0)
    if hidden:
        symbol.hide()
    return symbol


def define_table_symbols(
    graph: Graph, options: Options, target: Target, tables: SyntheticSections
) -> None:
    user_defined = find_symbol(graph, GOT_SYMBOL)
    if user_defined and user_defined.defined and user_defined.file.number:
        message = f"{show(GOT_SYMBOL)} is defined here, but only the linker knows where the GOT is"
        place = str(user_defined.file)
        raise error("duplicate-symbol", message, place=place, symbol=show(GOT_SYMBOL))
    got = tables.got_plt if target.got_base_is_slots else tables.got
    define_if_used(graph, GOT_SYMBOL, got.id)
    define_if_used(graph, b"__ehdr_start", kinds.FILE_HEADER)
    if base := define_if_used(graph, THREAD_BASE, kinds.FILE_HEADER):
        base.type = elf.STT_TLS
    if target.relocator.dynamic:
        define_if_used(graph, b"_DYNAMIC", tables.dynamic.id)
    if options.eh_frame_hdr:
        define_if_used(graph, b"__GNU_EH_FRAME_HDR", tables.eh_frame_hdr.id)


@cython.final
@cython.cclass
class StartStopSymbols:
    """__start_NAME and __stop_NAME, for output sections whose names are C identifiers."""

    exportable: list[int] = cython.declare(list, visibility="readonly")
    ends: list[tuple[SymbolHandle, OutputSection]]

    def __init__(
        self,
        graph: Graph,
        outputs: list[OutputSection],
        dynamic: bool,
        visibility: str = "protected",
    ) -> None:
        self.exportable = []
        self.ends = []
        for section in outputs:
            if section.name.startswith(b".") or not (section.input_count or section.present):
                continue
            start = define_if_used(graph, b"__start_" + section.name, section.anchor, hidden=False)
            stop = define_if_used(graph, b"__stop_" + section.name, section.anchor, hidden=False)
            for symbol in filter(None, (start, stop)):
                symbol.restrict(VISIBILITIES.index(visibility))
                symbol.unmark(kinds.PREEMPTIBLE)
                self.exportable += [symbol.id] if dynamic else []
            if stop:
                self.ends.append((stop, section))

    def update(self) -> None:
        for symbol, section in self.ends:
            symbol.define(section.anchor, section.size)
